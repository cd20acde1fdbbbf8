// One model: loads it, keeps a worker alive for it, and sees each request through from its arrival to its last event.
#pragma once

#include <random>
#include <unordered_map>

#include "daemon/supervisor/generation.h"
#include "daemon/supervisor/text_work.h"

namespace dyn {

// dynd gives up after this many workers in a row have died with nothing to blame but themselves: while loading, or
// idle and young.
constexpr uint32_t kMaxFalseStarts = 8;
constexpr uint64_t kYoungWorkerNs = 10'000'000'000;

class Supervisor {
 public:
  // Starts to load the worker and the tokenizer, at the same time. If either cannot be, or workers keep dying, an Error
  // comes out of the loop.
  Supervisor(EventLoop& loop, std::string name, WorkerSettings settings);

  // All that follows needs this to be true. It stays so while a worker restarts.
  bool ready() const { return model_.vocabulary > 0 && text_ != nullptr; }

  // These two are as a Service's.
  void start(ClientRequest request, Reply& reply);
  void cancel(Reply& reply);

  const std::string& name() const { return name_; }
  const WorkerInfo& model() const { return model_; }
  const WorkerProcess& worker() const { return *worker_; }
  uint64_t restarts() const { return restarts_; }
  size_t open_requests() const { return generations_.size(); }

 private:
  using Generations = std::unordered_map<uint64_t, Generation>;

  void load_text();
  void start_worker();
  void on_ready(WorkerInfo info);
  void on_output(const WorkerOutput& output);
  void on_death(const std::string& reason);
  void on_tokenized(uint64_t id, TextWork::Result result);
  void dispatch(Generations::iterator entry);
  Generations::iterator retire_if_ended(Generations::iterator entry);

  EventLoop& loop_;
  std::string name_;
  WorkerSettings settings_;

  std::unique_ptr<WorkerProcess> worker_;
  WorkerInfo model_{};  // As the latest worker to be ready gave it.
  uint64_t worker_ready_ns_ = 0;
  uint32_t false_starts_ = 0;
  uint64_t restarts_ = 0;

  Background loader_;
  std::exception_ptr text_failure_;
  std::unique_ptr<TextWork> text_;
  ModelDefaults defaults_;

  Generations generations_;
  TenantKeys tenants_;
  std::mt19937_64 seeds_;
  std::string scratch_;
};

}  // namespace dyn
