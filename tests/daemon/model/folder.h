// A model's folder for a test to write and spoil. It is removed afterwards.
#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "daemon/base/error.h"
#include "daemon/base/json.h"

namespace dyn {

class ModelFolder : public testing::Test {
 protected:
  ModelFolder() { std::filesystem::create_directories(folder_); }
  ~ModelFolder() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
  }

  // A small Llama's config.json, with these keys changed. A null removes one.
  void write_config(const Json& changes = Json::object()) const {
    Json config = Json::parse(R"({"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 11,
        "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2})");
    config.merge_patch(changes);
    write("config.json", config.dump());
  }

  const std::filesystem::path folder_ = testing::TempDir() + "dyn-model-" + std::to_string(getpid());
};

// Throws an Error of one line, with `cause` in it.
inline auto refuses(const std::string& cause) {
  using testing::HasSubstr;
  return testing::ThrowsMessage<Error>(testing::AllOf(HasSubstr(cause), testing::Not(HasSubstr("\n"))));
}

}  // namespace dyn
