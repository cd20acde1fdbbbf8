#include "daemon/connection/request.h"

#include <cmath>

#include "daemon/text/text_stream.h"

namespace dyn {
namespace {

constexpr uint32_t kKnownFlags = DYN_IGNORE_EOS | DYN_LOGPROBS | DYN_PROMPT_LOGPROBS;

template <typename Number>
std::optional<Number> unless_unset(Number value) {
  return value == static_cast<Number>(DYN_UNSET) ? std::nullopt : std::optional(value);
}

void check_limit(uint64_t count, uint64_t limit, std::string_view owner, std::string_view unit) {
  if (count > limit) throw Error("{} has {} {}; the limit is {}", owner, count, unit, limit);
}

std::optional<std::string> read_name(MessageReader& message, std::string_view what) {
  const std::optional<std::string_view> name = message.text();
  if (!name) return std::nullopt;
  check_limit(name->size(), kMaxNameBytes, what, "bytes");
  return std::string(*name);
}

std::vector<ChatTurn> read_chat(MessageReader& message, uint32_t count) {
  check_limit(count, kMaxMessages, "the request", "messages");
  std::vector<ChatTurn> turns;
  for (uint32_t i = 0; i < count; i++) {
    const auto role = message.text();
    const auto content = message.text();
    if (!role || !content) throw Error("message {} has no {}", i + 1, role ? "content" : "role");
    turns.push_back({std::string(*role), std::string(*content), std::string(message.text().value_or(""))});
  }
  return turns;
}

void check_head(const dyn_wire_request& head) {
  check_limit(head.bytes, DYN_WIRE_MAX_REQUEST_BYTES, "the request", "bytes");
  check_limit(head.stop_count, kMaxStops, "the request", "stop strings");
  if (head.op > DYN_STATUS) throw Refusal(DYN_UNSUPPORTED, "op {} is unknown to this dynd", head.op);
  if (const uint32_t unknown = head.flags & ~kKnownFlags) {
    throw Refusal(DYN_UNSUPPORTED, "flags {:#x} are unknown to this dynd", unknown);
  }
}

}  // namespace

void Sampling::check() const {
  if (max_tokens && *max_tokens < 0) throw Error("max_tokens is {}; it must be 0 or more", *max_tokens);
  if (top_k && *top_k < 0) throw Error("top_k is {}; it must be 0, which keeps all tokens, or more", *top_k);
  if (temperature && !(std::isfinite(*temperature) && *temperature >= 0)) {
    throw Error("temperature is {}; it must be a finite number, 0 or more", *temperature);
  }
  if (top_p && !(*top_p > 0 && *top_p <= 1)) throw Error("top_p is {}; it must be above 0 and at most 1", *top_p);
}

ClientRequest read_request(const dyn_wire_request& head, MessageReader& message, uid_t uid) {
  check_head(head);
  ClientRequest request{.op = head.op,
                        .uid = uid,
                        .flags = head.flags,
                        .priority = head.priority,
                        .sampling = {.max_tokens = unless_unset(head.max_tokens),
                                     .top_k = unless_unset(head.top_k),
                                     .temperature = unless_unset(head.temperature),
                                     .top_p = unless_unset(head.top_p)}};
  request.sampling.check();
  if (head.seed != DYN_RANDOM_SEED) request.seed = head.seed;
  request.model = read_name(message, "the model's name");
  request.tenant = read_name(message, "the tenant's label").value_or("");

  const auto tokens = message.words<int32_t>();
  const auto text = message.text();
  const bool has_chat = head.message_count != DYN_WIRE_ABSENT;
  const int prompts = int{tokens.data() != nullptr} + int{text.has_value()} + int{has_chat};
  if (head.op != DYN_STATUS && prompts != 1) {
    throw Error("the request has {}; it needs exactly one of tokens, text and messages",
                prompts == 0 ? "an empty prompt, or none" : "more than one prompt");
  }
  request.tokens.assign(tokens.begin(), tokens.end());
  if (text) request.text = std::make_shared<TextPrompt>(std::string(*text));

  const auto stop_tokens = message.words<int32_t>();
  check_limit(stop_tokens.size(), kMaxStopTokens, "the request", "stop tokens");
  request.stop_tokens.assign(stop_tokens.begin(), stop_tokens.end());
  for (uint32_t i = 0; i < head.stop_count; i++) request.stop.emplace_back(message.text().value_or(""));
  if (has_chat) request.text = std::make_shared<TextPrompt>(read_chat(message, head.message_count));
  return request;
}

}  // namespace dyn
