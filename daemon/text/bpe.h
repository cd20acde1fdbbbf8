// Byte-pair encoding: the vocabulary, and one word's bytes to tokens.
#pragma once

#include <array>
#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dyn {

constexpr int32_t kNoToken = -1;

// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(bytes_.size());
  }
  size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](size_t i) const { return {bytes_.data() + offsets_[i], offsets_[i + 1] - offsets_[i]}; }

 private:
  std::string bytes_;
  std::vector<uint32_t> offsets_ = {0};
};

struct BpeRules {
  struct Merge {
    int32_t left;
    int32_t right;
    int32_t merged;
  };

  StringList bytes;            // Of each token, by id.
  std::vector<int32_t> words;  // The tokens that stand for their bytes, unlike added ones.
  std::vector<Merge> merges;   // The earliest is applied first.
  bool ignore_merges = false;  // A word that is a token is that token, wherever merging would lead.
};

class Bpe {
 public:
  explicit Bpe(BpeRules rules);
  Bpe(const Bpe&) = delete;

  // Appends the word's tokens, in n log n time. Bytes that have no token are dropped. Thread-safe.
  void encode(std::string_view word, std::vector<int32_t>& tokens) const;
  // A lower bound on their number, which is far cheaper.
  size_t fewest_tokens(std::string_view word) const;

  const StringList& bytes() const { return bytes_; }

 private:
  struct Merge {
    uint32_t rank;
    int32_t merged;
  };

  const Merge* find_merge(int32_t left, int32_t right) const;
  void merge(std::string_view word, std::vector<int32_t>& tokens) const;

  StringList bytes_;
  std::array<int32_t, 256> byte_tokens_;
  size_t longest_bytes_ = 1;
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  boost::unordered_flat_map<std::string_view, int32_t, std::hash<std::string_view>> words_;
  // Tokens whose bytes have been seen to merge into them, which covers most words of real text. Unlike a cache of
  // words, it has a fixed size and needs no lock.
  mutable std::vector<std::atomic<bool>> is_whole_word_;
  bool ignore_merges_;
};

}  // namespace dyn
