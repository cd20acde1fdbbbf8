// One request on its way through a worker. dynd keeps its tokens, so any worker can take it up where another left off.
#pragma once

#include <optional>

#include "daemon/connection/reply.h"
#include "daemon/connection/request.h"
#include "daemon/supervisor/model_defaults.h"
#include "daemon/supervisor/tenant_keys.h"
#include "daemon/supervisor/worker_process.h"
#include "daemon/text/text_stream.h"

namespace dyn {

// A request that has seen this many workers die, with no output in between, is taken for the cause and fails.
constexpr uint32_t kMaxWorkerDeaths = 4;

class Generation {
 public:
  // Settles all that the request leaves unset. Throws an Error for a bad stop string or stop token.
  Generation(ClientRequest request, Reply& reply, const Tokenizer& tokenizer, const ModelDefaults& defaults,
             const WorkerInfo& model, uint64_t random_seed, const TenantKey& tenant);

  // The prompt's text, until `set_prompt` has given its tokens.
  const std::shared_ptr<const TextPrompt>& text() const { return text_; }
  void set_prompt(std::vector<int32_t> tokens);

  bool only_tokenizes() const { return op_ == DYN_TOKENIZE; }
  // Whether a worker has its job, and has not ended it.
  bool at_worker() const { return at_worker_; }
  // Once its reply has finished, nothing is left to do but destroy it.
  bool ended() const { return reply_.finished(); }

  // The job for the caller to send at once; or none, if the request has ended without. Throws an Error if the worker
  // cannot take it.
  std::optional<WorkerJob> start(const WorkerInfo& model);
  // Throws BrokenPeer for what the job could not have given. `scratch` saves an allocation.
  void take(const WorkerOutput& output, std::string& scratch);
  // The worker has died. Unless that ends the request, it waits for `start` again.
  void lose_worker(std::string_view reason);

  void cancel() { end(DYN_FINISH_CANCELLED); }
  void fail(dyn_status status, std::string_view error);

 private:
  uint32_t output_tokens() const { return tokens_.size() - job_.prompt_tokens; }
  void take_scores(const WorkerOutput& output);
  void take_tokens(const WorkerOutput& output, std::string& text);
  void end(uint32_t finish);
  void release_text();

  Reply& reply_;
  uint32_t op_;
  std::shared_ptr<const TextPrompt> text_;
  std::vector<int32_t> tokens_;  // The prompt, then the output.
  std::vector<int32_t> stop_tokens_;
  dyn_wire_job job_;
  TextStream stream_;
  bool at_worker_ = false;
  uint32_t deaths_ = 0;
  uint32_t scored_ = 0;            // Prompt tokens whose log-probabilities the client has been given,
  uint32_t scored_by_worker_ = 0;  // and how far the present worker has got, which starts again from the first.
};

}  // namespace dyn
