#include "daemon/base/event_loop.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace dyn {

EventLoop::Watch::Watch(EventLoop& loop, int fd, std::function<void()> on_readable)
    : loop_(loop), fd_(fd), key_(++loop.last_key_) {
  loop_.poller_->add(fd_, key_);
  loop_.callbacks_.emplace(key_, std::move(on_readable));
}

EventLoop::Watch::~Watch() {
  loop_.poller_->remove(fd_, key_);
  loop_.callbacks_.erase(key_);
}

EventLoop::Task::~Task() {
  if (awake_) std::erase(loop_.awake_, this);
}

EventLoop::EventLoop() : poller_(try_uring_poller()) {
  if (!poller_) poller_ = make_epoll_poller();
}

void EventLoop::run_until(const std::function<bool()>& done) {
  while (!done()) {
    serve_descriptors();
    serve_tasks();
    for (const auto& action : std::exchange(deferred_, {})) action();
  }
}

void EventLoop::serve_descriptors() {
  ready_.clear();
  poller_->wait(awake_.empty() && deferred_.empty(), ready_);
  for (const uint64_t key : ready_) {
    const auto found = callbacks_.find(key);
    if (found == callbacks_.end()) continue;
    std::function(found->second)();  // A copy, since the callback may end its watch.
  }
}

void EventLoop::serve_tasks() {
  bool worked = false;
  // By index: a task may wake others, which then work in this same turn.
  for (size_t i = 0; i < awake_.size(); i++) {
    Task* task = awake_[i];
    if (task->work()) {
      worked = true;
    } else if (task->rest()) {
      task->awake_ = false;
      awake_[i] = nullptr;
    }
  }
  std::erase(awake_, nullptr);
  if (!worked && !awake_.empty()) sched_yield();  // What a task is waiting for may need this very core.
}

}  // namespace dyn
