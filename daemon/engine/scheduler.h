// Decides what each step runs, and what its results mean. It has no clock and no device. docs/engine.md has the policy.
//
// `plan` and `commit` alternate, or up to kMaxStepsInFlight plans come first; commits go in the order of the plans.
// Neither allocates, except that a request's arrays get their final size when it reaches the head of the queue.
#pragma once

#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "daemon/engine/block_pool.h"
#include "daemon/engine/plan.h"
#include "daemon/engine/request.h"
#include "dyn_worker.h"

namespace dyn {

class Scheduler {
 public:
  Scheduler(StepLimits limits, CacheLayout layout, uint32_t blocks);

  // Copies the job. Throws Error if it could never run.
  void add(const dyn_job& job);
  // Ends a job, if it is there, with no output.
  void cancel(uint64_t id);

  // The next step, or null if nothing can run before a commit or a new job.
  const Plan* plan();
  // Takes a choice for each draw of the oldest plan in flight. The outputs last until the next call of plan or commit.
  std::span<const dyn_output> commit(std::span<const Choice> choices);

  uint32_t plans_in_flight() const { return planned_steps_ - committed_steps_; }
  bool idle() const { return requests_.empty() && plans_in_flight() == 0; }
  dyn_worker_load load() const;

 private:
  struct ByRankThenArrival {
    bool operator()(const Request& a, const Request& b) const {
      return std::tie(a.rank, a.arrival) < std::tie(b.rank, b.arrival);
    }
  };

  // What the admitted requests ahead of some place will ask for.
  struct Demand {
    uint64_t rows = 0;
    uint32_t spare_blocks = 0;  // enough for each to grow once more
  };

  void assign_memory();
  bool admit(Request& request, size_t place, uint32_t spare_blocks);
  void grow(size_t place);
  bool lacks_blocks(uint32_t blocks) const { return pool_.available() + draining_blocks_ < blocks; }
  void assign_rows(Plan& plan);

  void commit(const Plan::Chunk& chunk, std::span<const Choice> choices);
  dyn_output& report(Request& request, uint32_t kind, std::span<const Choice> choices, bool with_logprobs);

  void preempt_last();
  void requeue(Request& request);
  void end(Request& request);
  void suspend(Request& request);

  StepLimits limits_;
  CacheLayout layout_;
  BlockPool pool_;

  std::unordered_map<uint64_t, std::unique_ptr<Request>> requests_;  // those not ended, by id
  std::vector<std::unique_ptr<Request>> ended_;                      // kept for the plans and outputs that name them
  boost::intrusive::set<Request, boost::intrusive::compare<ByRankThenArrival>> waiting_;
  std::vector<Request*> admitted_;  // by rank, then in order of admission
  std::vector<Request*> deferred_;  // scratch of assign_rows
  uint32_t draining_blocks_ = 0;    // held by suspended requests until their steps in flight return

  std::vector<Plan> plans_;  // a ring, by step number
  uint64_t planned_steps_ = 0, committed_steps_ = 0, arrivals_ = 0, preemptions_ = 0;

  std::vector<dyn_output> outputs_;
  std::vector<float> logprobs_;
};

}  // namespace dyn
