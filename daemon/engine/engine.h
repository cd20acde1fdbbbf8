// The step loop: it keeps a runner supplied with the scheduler's plans, and hands the results back.
#pragma once

#include <cstdint>
#include <span>

#include "daemon/engine/runner.h"
#include "daemon/engine/scheduler.h"

namespace dyn {

class Engine {
 public:
  // With `steps_in_flight` of 2, each step is planned and launched while the one before still runs.
  Engine(Runner& runner, uint32_t steps_in_flight)
      : runner_(runner),
        scheduler_(runner.info().limits, runner.info().layout, runner.info().blocks),
        steps_in_flight_(steps_in_flight) {}

  Scheduler& scheduler() { return scheduler_; }

  // Completes one step, if there is any work. The outputs last until the next call.
  std::span<const dyn_output> step() {
    while (scheduler_.plans_in_flight() < steps_in_flight_) {
      const Plan* plan = scheduler_.plan();
      if (plan == nullptr) break;
      const Batch batch = plan->batch();
      runner_.forward(batch);
      runner_.sample(plan->draws());
    }
    if (scheduler_.plans_in_flight() == 0) return {};
    return scheduler_.commit(runner_.collect());
  }

 private:
  Runner& runner_;
  Scheduler scheduler_;
  uint32_t steps_in_flight_;
};

}  // namespace dyn
