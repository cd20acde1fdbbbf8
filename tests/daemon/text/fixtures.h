// What the tests of text share: the references, and model folders to change.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "daemon/base/error.h"
#include "daemon/base/json.h"
#include "daemon/text/tokenizer.h"

namespace dyn {

using Tokens = std::vector<int32_t>;

constexpr size_t kNoLimit = size_t{1} << 30;

// Written by tests/references/make_text_references.py.
inline std::filesystem::path reference(const std::string& name) { return DYN_TESTS_FOLDER "/references/text/" + name; }

std::vector<Json> read_lines(const std::filesystem::path& path);

// The tokens' bytes, with each special token in «».
std::string spell(const Tokenizer& tokenizer, const Tokens& tokens);

inline auto FailsWith(const std::string& message) { return testing::ThrowsMessage<Error>(testing::HasSubstr(message)); }

// A temporary folder with a copy of a reference tokenizer, changed by a JSON merge patch.
class ModelFolder {
 public:
  explicit ModelFolder(const std::string& tokenizer = "llama3", std::string_view patch = "{}");
  ModelFolder(const ModelFolder&) = delete;
  ~ModelFolder();

  const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, std::string_view text) const;

 private:
  std::filesystem::path path_;
};

}  // namespace dyn
