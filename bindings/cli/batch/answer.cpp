#include "bindings/cli/batch/answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "bindings/cli/client.h"
#include "bindings/cli/json.h"

namespace dyn::cli {
namespace {

void append_number(std::string& line, int32_t token) {
  const fmt::format_int digits(token);
  line.append(digits.data(), digits.size());
}

// The fewest digits that read back as the same float. JSON has no NaN and no infinity.
void append_number(std::string& line, float logprob) {
  const std::string digits = std::isnan(logprob) ? "null" : fmt::to_string(std::clamp(logprob, -FLT_MAX, FLT_MAX));
  line += digits;
  if (digits.find_first_not_of("-0123456789") == std::string::npos) line += ".0";
}

template <typename T>
void append_list(std::string& line, std::string_view key, const std::vector<T>& numbers) {
  line += key;
  line += '[';
  for (size_t i = 0; i < numbers.size(); i++) {
    if (i > 0) line += ',';
    append_number(line, numbers[i]);
  }
  line += ']';
}

void append_logprobs(std::vector<float>& logprobs, const dyn_event& event) {
  if (event.logprobs != nullptr) logprobs.insert(logprobs.end(), event.logprobs, event.logprobs + event.token_count);
}

}  // namespace

void Answer::add(const dyn_event& event) {
  if (event.kind == DYN_EVENT_PROMPT) append_logprobs(prompt_logprobs_, event);
  if (event.kind != DYN_EVENT_TEXT) return;
  tokens_.insert(tokens_.end(), event.tokens, event.tokens + event.token_count);
  text_ += view_of(event.text);
  append_logprobs(logprobs_, event);
}

std::string Answer::line(const dyn_request& request, const dyn_event& last) const {
  std::string line;
  append_list(line, R"({"tokens":)", tokens_);
  if (request.op == DYN_GENERATE) {
    const dyn_result& result = *last.result;
    line += fmt::format(R"(,"text":{},"finish_reason":"{}","prompt_tokens":{},"cached_tokens":{},"worker":{})",
                        json_string(text_), dyn_finish_name(last.finish), result.prompt_tokens, result.cached_tokens,
                        result.worker);
    if (request.flags & DYN_LOGPROBS) append_list(line, R"(,"logprobs":)", logprobs_);
    if (request.flags & DYN_PROMPT_LOGPROBS) append_list(line, R"(,"prompt_logprobs":)", prompt_logprobs_);
  }
  line += "}\n";
  return line;
}

std::string error_line(uint64_t line_number, std::string_view cause) {
  return fmt::format("{{\"error\":{}}}\n", json_string(fmt::format("line {}: {}", line_number, cause)));
}

}  // namespace dyn::cli
