// What dynd owes a client for one request. Output gathers here until the client's ring has room, so nothing waits for
// a slow client and nothing is dropped; one that is far behind gets it in few, long events.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "capi/message.h"
#include "daemon/base/event_loop.h"

namespace dyn {

class Reply;

// A connection's replies that have something to deliver.
struct Backlog {
  EventLoop::Task& sender;
  std::deque<Reply*> replies;
  size_t bytes = 0;
};

class Reply {
 public:
  // The request's place among its connection's: its tag, then how many came before it.
  using Key = std::pair<uint64_t, uint64_t>;

  Reply(Backlog& backlog, Key key, uint32_t slot, uint64_t id, size_t request_bytes);
  Reply(const Reply&) = delete;

  uint64_t id() const { return result_.id; }
  Key key() const { return key_; }
  size_t request_bytes() const { return request_bytes_; }
  bool finished() const { return finish_ != DYN_FINISH_NONE; }

  // False if a cancel has reached it before.
  bool note_cancel() { return !std::exchange(cancel_noted_, true); }

  // For the request's owner to fill in before it finishes.
  dyn_wire_result& result() { return result_; }

  void add_prompt(std::span<const int32_t> tokens, std::span<const float> logprobs);
  // `logprobs` is empty, always or never.
  void add_output(std::span<const int32_t> tokens, std::span<const float> logprobs, std::string_view text);

  // Either of these, once, and then the reply is no longer the caller's to touch.
  void finish(uint32_t finish, std::string_view stop = {});
  void fail(dyn_status status, std::string_view error);

  // Writes all that has gathered as events. The caller has taken the reply off the backlog.
  void deliver(dyn_queue& outbox);

 private:
  struct Tokens {
    std::vector<int32_t> ids;
    std::vector<float> logprobs;
  };

  void add(Tokens& to, std::span<const int32_t> tokens, std::span<const float> logprobs);
  void gathered(size_t bytes);

  Backlog& backlog_;
  Key key_;
  uint32_t slot_;
  uint32_t finish_ = DYN_FINISH_NONE;
  size_t request_bytes_;
  size_t gathered_bytes_ = 0;
  bool queued_ = false;
  bool cancel_noted_ = false;
  Tokens prompt_;
  Tokens output_;
  std::string text_;
  std::string ending_;  // The error, or the stop string.
  dyn_wire_result result_;
};

}  // namespace dyn
