#include "daemon/model/fields.h"

#include <cmath>

#include "daemon/base/error.h"

namespace dyn {

std::string quote(const Json& value) {
  constexpr size_t kMaxBytes = 120;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kMaxBytes ? text : text.substr(0, kMaxBytes) + "...";
}

Fields::Fields(const Json& object, std::string source) : object_(object), source_(std::move(source)) {
  if (!object.is_object()) throw Error("{} must be a JSON object", source_);
}

const Json* Fields::find(const char* key) const {
  const auto entry = object_.find(key);
  return entry == object_.end() || entry->is_null() ? nullptr : &*entry;
}

uint32_t Fields::count(const char* key, uint32_t limit, std::optional<uint32_t> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
  if (number < 1 || number > limit || number != std::floor(number)) {
    refuse(key, fmt::format("a whole number from 1 to {}", limit));
  }
  return static_cast<uint32_t>(number);
}

double Fields::positive(const char* key, std::optional<double> fallback) const {
  if (fallback && !object_.contains(key)) return *fallback;
  const Json* value = find(key);
  const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
  if (number <= 0 || !std::isnormal(static_cast<float>(number))) refuse(key, "a positive number that float32 holds");
  return number;
}

bool Fields::flag(const char* key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse(key, "true or false");
  return value != nullptr && value->get<bool>();
}

std::string Fields::text(const char* key, std::string_view fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string()) refuse(key, "a string");
  return value != nullptr ? value->get<std::string>() : std::string(fallback);
}

Fields Fields::object(const char* key) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(key);
  return {value != nullptr ? *value : kEmpty, fmt::format("{}: {}", source_, key)};
}

void Fields::refuse(const char* key, std::string_view expected) const {
  const Json* value = find(key);
  throw Error("{}: {} is {}, but must be {}", source_, key, value != nullptr ? quote(*value) : "missing", expected);
}

}  // namespace dyn
