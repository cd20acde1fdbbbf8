// What a model folder says about its tokenizer, as plain checked data. What we cannot do exactly is refused by name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "daemon/text/added_tokens.h"
#include "daemon/text/bpe.h"
#include "daemon/text/splitter.h"

namespace dyn {

constexpr uint64_t kMaxTokenId = (1 << 24) - 1;

// In the order in which text meets the parts.
struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  std::vector<Splitter> splitters;
  BpeRules bpe;
  std::vector<int32_t> prefix;  // What the post-processor adds.
  std::vector<int32_t> suffix;
  std::optional<int32_t> eos_token;
};

TokenizerSpec read_tokenizer_spec(const std::filesystem::path& folder);

}  // namespace dyn
