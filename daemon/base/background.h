// A thread for work that would hold up the event loop, with the results delivered back on the loop.
#pragma once

#include <functional>
#include <memory>

#include "daemon/base/event_loop.h"

namespace dyn {

class Background {
 public:
  using Completion = std::function<void()>;

  explicit Background(EventLoop& loop);
  // Drops what is queued and does not wait for what is running, so that no long piece of work can delay a stop.
  // Work must therefore own all that it uses.
  ~Background();

  // Runs `work` on the thread, in order, and then what it returns on the loop. It must not throw.
  void run(std::function<Completion()> work);

 private:
  struct Shared;

  void complete();

  std::shared_ptr<Shared> shared_;
  EventLoop::Watch watch_;
};

}  // namespace dyn
