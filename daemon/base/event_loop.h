// dynd's one loop. It serves descriptors, and tasks such as rings, which are looked at without asking the kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/base/poller.h"

namespace dyn {

// Everything here belongs to the loop's thread. An exception from a callback or a task ends `run_until`.
class EventLoop {
 public:
  // Calls back on each turn in which the descriptor is readable. It must be destroyed before the descriptor is closed,
  // which its own callback may do.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, std::function<void()> on_readable);
    Watch(const Watch&) = delete;
    ~Watch();

   private:
    EventLoop& loop_;
    int fd_;
    uint64_t key_;
  };

  // Once woken, a task works on every turn until it has nothing to do and agrees to rest. Meanwhile the loop does not
  // sleep.
  class Task {
   public:
    explicit Task(EventLoop& loop) : loop_(loop) {}
    Task(const Task&) = delete;
    virtual ~Task();

    void wake() {
      if (!awake_) loop_.awake_.push_back(this);
      awake_ = true;
    }

   protected:
    EventLoop& loop() const { return loop_; }

   private:
    friend EventLoop;
    virtual bool work() = 0;  // Returns whether there was any.
    virtual bool rest() = 0;  // Returns whether something will wake it when there is more.

    EventLoop& loop_;
    bool awake_ = false;
  };

  // On io_uring where the kernel allows it, otherwise on epoll.
  EventLoop();
  explicit EventLoop(std::unique_ptr<Poller> poller) : poller_(std::move(poller)) {}

  std::string_view name() const { return poller_->name(); }

  // Runs `action` at the end of this turn, when no task is at work: the time to destroy one.
  void defer(std::function<void()> action) { deferred_.push_back(std::move(action)); }

  void run_until(const std::function<bool()>& done);

 private:
  void serve_descriptors();
  void serve_tasks();

  std::unique_ptr<Poller> poller_;
  std::unordered_map<uint64_t, std::function<void()>> callbacks_;
  uint64_t last_key_ = 0;
  std::vector<uint64_t> ready_;
  std::vector<Task*> awake_;
  std::vector<std::function<void()>> deferred_;
};

}  // namespace dyn
