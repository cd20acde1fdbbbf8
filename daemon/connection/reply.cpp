#include "daemon/connection/reply.h"

#include "capi/channel.h"
#include "daemon/connection/wire.h"

namespace dyn {

Reply::Reply(Backlog& backlog, Key key, uint32_t slot, uint64_t id, size_t request_bytes)
    : backlog_(backlog),
      key_(std::move(key)),
      slot_(slot),
      request_bytes_(request_bytes),
      result_{.id = id, .queued_ns = dyn_now_ns(), .stop_token = -1, .worker = -1} {}

void Reply::add_prompt(std::span<const int32_t> tokens, std::span<const float> logprobs) {
  add(prompt_, tokens, logprobs);
}

void Reply::add_output(std::span<const int32_t> tokens, std::span<const float> logprobs, std::string_view text) {
  add(output_, tokens, logprobs);
  text_ += text;
  gathered(text.size());
}

void Reply::add(Tokens& to, std::span<const int32_t> tokens, std::span<const float> logprobs) {
  to.ids.insert(to.ids.end(), tokens.begin(), tokens.end());
  to.logprobs.insert(to.logprobs.end(), logprobs.begin(), logprobs.end());
  gathered(tokens.size_bytes() + logprobs.size_bytes());
}

void Reply::finish(uint32_t finish, std::string_view stop) {
  invariant(!finished(), "a request ends once");
  finish_ = finish;
  ending_ = stop;
  result_.finished_ns = dyn_now_ns();
  gathered(ending_.size());
}

void Reply::fail(dyn_status status, std::string_view error) {
  result_.status = status;
  finish(DYN_FINISH_ERROR, error);
}

void Reply::gathered(size_t bytes) {
  gathered_bytes_ += bytes;
  backlog_.bytes += bytes;
  if (std::exchange(queued_, true)) return;
  backlog_.replies.push_back(this);
  backlog_.sender.wake();
}

void Reply::deliver(dyn_queue& outbox) {
  const std::string_view absent;
  if (!prompt_.ids.empty()) {
    const dyn_wire_event event{.slot = slot_, .kind = DYN_EVENT_PROMPT};
    write_message(outbox, DYN_WIRE_EVENT, event, prompt_.ids, prompt_.logprobs, absent);
    prompt_ = {};
  }
  const dyn_wire_event event{.slot = slot_, .kind = DYN_EVENT_TEXT, .finish = static_cast<uint8_t>(finish_)};
  if (finished()) {
    const bool failed = finish_ == DYN_FINISH_ERROR;
    write_message(outbox, DYN_WIRE_EVENT, event, output_.ids, output_.logprobs, text_, result_,
                  failed ? ending_ : absent, failed ? absent : ending_);
  } else if (!output_.ids.empty()) {
    write_message(outbox, DYN_WIRE_EVENT, event, output_.ids, output_.logprobs, text_);
  }
  output_.ids.clear();
  output_.logprobs.clear();
  text_.clear();
  backlog_.bytes -= std::exchange(gathered_bytes_, 0);
  queued_ = false;
}

}  // namespace dyn
