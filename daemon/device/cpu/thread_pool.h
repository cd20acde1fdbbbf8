// Runs numbered tasks on a fixed set of threads, hundreds of times a step.
//
// Each thread starts on a run of neighbouring tasks, so that it can prefetch for its next one, and then takes what the
// others have left. The caller waits only for threads that have joined in: one that the kernel has put aside for
// another process holds nobody up.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace dyn {

class ThreadPool {
 public:
  // The caller of run is one of the `threads`.
  explicit ThreadPool(uint32_t threads);
  ~ThreadPool();

  uint32_t threads() const { return shares_.size(); }

  // Calls work(task) for each task below `tasks`, and returns when all are done. `work` must not throw.
  template <typename Work>
  void run(uint32_t tasks, const Work& work) {
    run(tasks, &work, [](const void* erased, uint32_t task) { (*static_cast<const Work*>(erased))(task); });
  }

 private:
  using Call = void (*)(const void* work, uint32_t task);

  struct alignas(128) Share {
    std::atomic<uint32_t> next;
    uint32_t end;
  };

  // state_ counts rounds above kOpen, and the threads inside this round below it.
  static constexpr uint32_t kOpen = 1 << 15, kRound = kOpen << 1;

  void run(uint32_t tasks, const void* work, Call call);
  void stop();
  void serve(uint32_t thread);
  uint32_t await_round(uint32_t last_round);
  void take_tasks(uint32_t thread);

  alignas(128) std::atomic<uint32_t> state_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
};

}  // namespace dyn
