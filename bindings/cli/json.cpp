#include "bindings/cli/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "bindings/cli/fail.h"

namespace dyn::cli {
namespace {

constexpr size_t kMaxExcerptBytes = 200;

// Builds the value from nlohmann's parser. Its own builders cannot limit depth, or keep keys in order, in linear time.
class Builder {
 public:
  Builder(std::string_view text, Json& root) : text_(text), root_(root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_array(size_t) { return open(); }
  bool end_array() { return add(close().values); }
  bool start_object(size_t) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() {
    auto [keys, values] = close();
    Json::object_t object;
    object.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); i++) object.emplace_back(std::move(keys[i]), std::move(values[i]));
    return add(std::move(object));
  }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) {
    const std::string_view rest = text_.substr(std::min(position - 1, text_.size()));
    if (rest.starts_with("NaN") || rest.starts_with("Infinity")) refuse("JSON has no NaN or Infinity");
    // "[id] parse error at ...: syntax error ... - <cause>; last read: <the input, of any length>"
    std::string_view cause = error.what();
    cause = cause.substr(0, std::min({cause.find("; last read"), cause.find(" parsing '"), cause.size()}));
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find(' ') + 1);
    refuse(fmt::format("{} at byte {}", cause, position));
  }

 private:
  // An object is put together only at its end: growing an ordered one would copy all that is in it.
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  [[noreturn]] void refuse(std::string_view cause) const {
    const bool in_field = !open_.empty() && open_[0].keys.size() > open_[0].values.size();
    fail("invalid JSON{}: {}", in_field ? " in " + excerpt(open_[0].keys.back()) : "", cause);
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  bool open() {
    if (open_.size() == kMaxJsonDepth) refuse(fmt::format("nested deeper than the limit of {}", kMaxJsonDepth));
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  std::string_view text_;
  Json& root_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json_object(std::string_view text) {
  // The parser would take a NUL for the end of the text.
  if (text.find('\0') != std::string_view::npos)
    fail("invalid JSON: it holds a NUL byte; save it as UTF-8, not UTF-16");
  Json root;
  Builder builder(text, root);
  Json::sax_parse(text.begin(), text.end(), &builder);
  if (!root.is_object()) fail("expected a JSON object, not {}", root.type_name());
  return root;
}

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
  return json_string(text.substr(0, kMaxExcerptBytes)) + (text.size() > kMaxExcerptBytes ? "..." : "");
}

}  // namespace dyn::cli
