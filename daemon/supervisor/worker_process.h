// One life of a worker: its process, its link, and what it has said about itself.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "daemon/base/child.h"
#include "daemon/connection/link.h"
#include "daemon/engine/worker.h"
#include "dyn_worker.h"

namespace dyn {

struct WorkerInfo : dyn_wire_ready {
  std::string device;
  std::string detail;

  uint64_t pool_tokens() const { return uint64_t{kv_blocks_total} * block_tokens; }
};

// The views last for the call that is given them.
struct WorkerOutput : dyn_wire_output {
  std::span<const int32_t> tokens;
  std::span<const float> logprobs;
  std::string_view error;
};

struct WorkerJob : dyn_wire_job {
  std::span<const int32_t> tokens;
  std::span<const int32_t> stop_tokens;
};

class WorkerProcess final : public Link {
 public:
  struct Handlers {
    std::function<void(WorkerInfo)> on_ready;
    std::function<void(const WorkerOutput&)> on_output;  // May throw BrokenPeer.
    // A deferred action, with the process gone. `reason` is the worker's own line if it refused to start.
    std::function<void(const std::string& reason)> on_death;
  };

  // Runs this very program again, which stays the same version when its file is replaced.
  WorkerProcess(EventLoop& loop, const WorkerSettings& settings, Handlers handlers);

  pid_t pid() const { return child_.pid(); }
  bool ready() const { return ready_; }
  const dyn_worker_load& load() const { return load_; }

  void send(const WorkerJob& job);
  void cancel_job(uint64_t id);

 private:
  WorkerProcess(EventLoop& loop, const WorkerSettings& settings, Handlers handlers, std::pair<Fd, Fd> sockets);

  void on_message(MessageReader& message) override;
  void on_close(std::string_view fault) override;

  Child child_;
  Handlers handlers_;
  bool ready_ = false;
  std::string refusal_;
  dyn_worker_load load_{};
};

}  // namespace dyn
