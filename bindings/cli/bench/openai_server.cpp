// Runs a workload against POST /v1/completions, with token ids for prompts.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bindings/cli/bench/server.h"
#include "bindings/cli/fail.h"
#include "bindings/cli/http.h"
#include "bindings/cli/json.h"

namespace dyn::cli {
namespace {

// From the server's address, its /v1, or its /v1/completions.
std::string api_root(const std::string& url) {
  std::string root = without_trailing_slashes(url);
  for (const std::string_view suffix : {"/completions", "/v1"}) {
    if (root.ends_with(suffix)) root.resize(root.size() - suffix.size());
  }
  return root + "/v1";
}

Json answer_of(const Transfer& transfer, const std::string& url) {
  if (transfer.result() != CURLE_OK) fail("{}: {}", url, transfer.failure());
  if (transfer.status() != 200) fail("{}: HTTP {}: {}", url, transfer.status(), excerpt(transfer.body()));
  try {
    return parse_json_object(transfer.body());
  } catch (const std::runtime_error& error) {
    fail("{}: {}", url, error.what());
  }
}

std::optional<uint64_t> count_at(const Json& answer, const char* path) {
  const Json::json_pointer pointer(path);
  if (!answer.contains(pointer) || !answer.at(pointer).is_number_unsigned()) return std::nullopt;
  return answer.at(pointer).get<uint64_t>();
}

class OpenAiServer : public Server {
 public:
  OpenAiServer(const std::string& url, std::string api_key, const std::string& chosen_model)
      : root_(api_root(url)), api_key_(std::move(api_key)) {
    model = chosen_model.empty() ? first_model() : chosen_model;
  }

  Run run(const std::vector<Prompt>& prompts, int32_t output_tokens) override {
    const std::string url = root_ + "/completions";
    std::list<Transfer> transfers;
    for (const Prompt& prompt : prompts) {
      transfers.emplace_back(url, api_key_)
          .post_json(fmt::format(R"({{"model":{},"prompt":[{}],"max_tokens":{},"temperature":0,"ignore_eos":true}})",
                                 json_string(model), fmt::join(prompt, ","), output_tokens));
    }
    const auto start = std::chrono::steady_clock::now();
    Transfer::run_together(transfers);
    Run run{std::chrono::steady_clock::now() - start};
    for (const Transfer& transfer : transfers) {
      const Json answer = answer_of(transfer, url);
      const auto prompt = count_at(answer, "/usage/prompt_tokens");
      const auto output = count_at(answer, "/usage/completion_tokens");
      if (!prompt || !output) fail("{}: the answer has no usage counts: {}", url, excerpt(transfer.body()));
      run.counts.push_back(
          {*prompt, count_at(answer, "/usage/prompt_tokens_details/cached_tokens").value_or(0), *output});
    }
    return run;
  }

 private:
  std::string first_model() const {
    const std::string url = root_ + "/models";
    Transfer transfer(url, api_key_);
    transfer.run();
    const Json models = answer_of(transfer, url);
    const Json::json_pointer id("/data/0/id");
    if (!models.contains(id) || !models.at(id).is_string()) fail("{} lists no model: name one with --model", url);
    return models.at(id);
  }

  std::string root_;
  std::string api_key_;
};

}  // namespace

std::unique_ptr<Server> connect_openai(const std::string& url, const std::string& api_key, const std::string& model) {
  return std::make_unique<OpenAiServer>(url, api_key, model);
}

}  // namespace dyn::cli
