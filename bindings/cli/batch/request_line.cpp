#include "bindings/cli/batch/request_line.h"

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "bindings/cli/fail.h"
#include "bindings/cli/json.h"

namespace dyn::cli {
namespace {

// One value, under the name that an error gives it.
struct Field {
  std::string_view name;
  Json& value;

  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    const std::string found = value.is_string()       ? excerpt(value.get_ref<const std::string&>())
                              : value.is_structured() ? fmt::format("an {}", value.type_name())
                                                      : value.dump();
    fail("{}: expected {}, not {}", name, expected, found);
  }
};

std::string to_string(Field field) {
  field.require(field.value.is_string(), "a string");
  return std::move(field.value.get_ref<std::string&>());
}

// Also 16.0, as pandas writes a column with gaps. The lowest value is left out: it is DYN_UNSET.
int32_t to_int32(Field field) {
  field.require(field.value.is_number(), "an integer");
  const auto number = field.value.get<double>();
  field.require(number == std::trunc(number), "an integer");
  field.require(std::abs(number) <= INT32_MAX, "an integer that fits 32 bits");
  return static_cast<int32_t>(number);
}

float to_float(Field field) {
  field.require(field.value.is_number(), "a number");
  const auto number = field.value.get<double>();
  field.require(number >= 0, "a number of 0 or more");  // Or it might be taken for DYN_UNSET.
  field.require(number <= FLT_MAX, "a number that fits a 32-bit float");
  return static_cast<float>(number);
}

uint64_t to_seed(Field field) {
  if (field.value.is_number_float() && field.value >= 0 && field.value <= INT32_MAX) return to_int32(field);
  field.require(field.value.is_number_unsigned() && field.value.get<uint64_t>() != DYN_RANDOM_SEED,
                "an integer from 0 to 2^64 - 2");
  return field.value.get<uint64_t>();
}

uint32_t to_flag(Field field, uint32_t flag) {
  field.require(field.value.is_boolean(), "true or false");
  return field.value.get<bool>() ? flag : 0;
}

template <typename T>
std::vector<T> to_list(Field field, T (*to_item)(Field)) {
  field.require(field.value.is_array(), "a list");
  std::vector<T> items;
  items.reserve(field.value.size());
  for (Json& item : field.value) items.push_back(to_item({field.name, item}));
  return items;
}

std::vector<std::string> to_strings(Field field) {
  if (field.value.is_string()) return {to_string(field)};
  field.require(field.value.is_array(), "a string or a list of strings");
  return to_list(field, to_string);
}

std::string to_content(Field field) {
  if (field.value.is_string()) return to_string(field);
  field.require(field.value.is_array(), "a string or a list of text parts");
  std::string content;
  for (Json& part : field.value) {
    Field{field.name, part}.require(part.is_object(), R"(a part such as {"type": "text", "text": "..."})");
    Field{"messages: content: type", part["type"]}.require(part["type"] == "text", R"("text")");
    content += to_string({"messages: content: text", part["text"]});
  }
  return content;
}

// A template would take "User" for a role of its own, and the model would not know it.
std::string to_role(Field field) {
  field.require(field.value.is_string(), "a string");
  const auto& role = field.value.get_ref<const std::string&>();
  for (const std::string_view usual : {"system", "user", "assistant", "tool"}) {
    if (role != usual && boost::iequals(boost::trim_copy(role), usual)) field.require(false, json_string(usual));
  }
  return role;
}

Message to_message(Field field) {
  field.require(field.value.is_object(), "an object with a role and content");
  Message message{to_role({"messages: role", field.value["role"]})};
  Json::object_t extra;
  extra.reserve(field.value.size());
  for (auto& [name, value] : field.value.get_ref<Json::object_t&>()) {
    if (name == "role" || value.is_null()) continue;
    if (name == "content") {
      message.content = to_content({"messages: content", value});
    } else {
      extra.emplace_back(name, std::move(value));
    }
  }
  if (!message.content && message.role == "assistant") message.content = "";  // A turn of tool calls alone.
  if (!extra.empty()) message.extra_json = Json(std::move(extra)).dump();
  return message;
}

using Setter = void (*)(Request&, Field);

constexpr std::pair<std::string_view, Setter> kFields[] = {
    {"tokens", [](Request& r, Field f) { r.tokens = to_list(f, to_int32); }},
    {"prompt", [](Request& r, Field f) { r.text = to_string(f); }},
    {"messages", [](Request& r, Field f) { r.messages = to_list(f, to_message); }},
    {"max_tokens", [](Request& r, Field f) { r.numbers.max_tokens = to_int32(f); }},
    {"temperature", [](Request& r, Field f) { r.numbers.temperature = to_float(f); }},
    {"top_p", [](Request& r, Field f) { r.numbers.top_p = to_float(f); }},
    {"top_k", [](Request& r, Field f) { r.numbers.top_k = to_int32(f); }},
    {"seed", [](Request& r, Field f) { r.numbers.seed = to_seed(f); }},
    {"stop", [](Request& r, Field f) { r.stop = to_strings(f); }},
    {"stop_token_ids", [](Request& r, Field f) { r.stop_tokens = to_list(f, to_int32); }},
    {"ignore_eos", [](Request& r, Field f) { r.numbers.flags |= to_flag(f, DYN_IGNORE_EOS); }},
    {"logprobs", [](Request& r, Field f) { r.numbers.flags |= to_flag(f, DYN_LOGPROBS); }},
    {"prompt_logprobs", [](Request& r, Field f) { r.numbers.flags |= to_flag(f, DYN_PROMPT_LOGPROBS); }},
    {"priority", [](Request& r, Field f) { r.numbers.priority = to_int32(f); }},
    {"tenant", [](Request& r, Field f) { r.tenant = to_string(f); }},
    {"model", [](Request& r, Field f) { r.model = to_string(f); }},
};

}  // namespace

Request parse_request_line(std::string_view line) {
  if (line.starts_with('[')) fail("expected a JSON object on each line, not a list: jq -c '.[]' converts one");
  if (line.find("}\r{") != std::string_view::npos) fail("lines must end with LF or CRLF, not with CR alone");
  Json object = parse_json_object(line);
  Request request;
  bool seen[std::size(kFields)] = {};
  for (auto& [name, value] : object.get_ref<Json::object_t&>()) {
    if (value.is_null()) continue;
    const auto* known = std::ranges::find(kFields, name, &std::pair<std::string_view, Setter>::first);
    if (known == std::end(kFields)) fail("unknown or unsupported field {}", excerpt(name));
    if (std::exchange(seen[known - kFields], true)) fail("{}: given twice", name);
    known->second(request, {name, value});
  }
  const int prompts = request.tokens.has_value() + request.text.has_value() + request.messages.has_value();
  if (prompts != 1) fail("expected exactly one of tokens, prompt and messages, not {}", prompts);
  return request;
}

}  // namespace dyn::cli
