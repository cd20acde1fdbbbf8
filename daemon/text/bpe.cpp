#include "daemon/text/bpe.h"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <functional>
#include <queue>

namespace dyn {
namespace {

template <typename T>
using WordVector = boost::container::small_vector<T, 64>;

uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

Bpe::Bpe(BpeRules rules)
    : bytes_(std::move(rules.bytes)), is_whole_word_(bytes_.size()), ignore_merges_(rules.ignore_merges) {
  byte_tokens_.fill(kNoToken);
  words_.reserve(rules.words.size());
  for (const int32_t token : rules.words) {
    const std::string_view word = bytes_[token];
    words_[word] = token;
    if (word.size() == 1) byte_tokens_[static_cast<uint8_t>(word[0])] = token;
    longest_bytes_ = std::max(longest_bytes_, word.size());
  }
  merges_.reserve(rules.merges.size());
  uint32_t rank = 0;
  for (const auto& [left, right, merged] : rules.merges) merges_[pack(left, right)] = {rank++, merged};
}

size_t Bpe::fewest_tokens(std::string_view word) const {
  return std::ranges::count_if(word, [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; }) / longest_bytes_;
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& tokens) const {
  const auto found = words_.find(word);
  if (found == words_.end()) return merge(word, tokens);
  const int32_t token = found->second;
  if (ignore_merges_ || is_whole_word_[token].load(std::memory_order_relaxed)) return tokens.push_back(token);
  const size_t first = tokens.size();
  merge(word, tokens);
  if (tokens.size() == first + 1 && tokens.back() == token)
    is_whole_word_[token].store(true, std::memory_order_relaxed);
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pack(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::merge(std::string_view word, std::vector<int32_t>& tokens) const {
  // A linked list between two ends that hold kNoToken, as does a symbol that has been merged away.
  struct Symbol {
    int32_t token;
    uint32_t previous;
    uint32_t next;
  };
  WordVector<Symbol> symbols;
  symbols.reserve(word.size() + 2);
  const auto append = [&](int32_t token) {
    const uint32_t at = symbols.size();
    symbols.push_back({token, at - 1, at + 1});
  };
  append(kNoToken);
  for (const uint8_t byte : word) {
    if (byte_tokens_[byte] != kNoToken) append(byte_tokens_[byte]);
  }
  append(kNoToken);

  // Possible merges by rank, then from the left. One that a neighbour's merge has spoilt is skipped in its turn.
  std::priority_queue<uint64_t, WordVector<uint64_t>, std::greater<>> candidates;
  const auto merge_at = [&](uint32_t at) { return find_merge(symbols[at].token, symbols[symbols[at].next].token); };
  const auto consider = [&](uint32_t at) {
    if (const Merge* merge = merge_at(at)) candidates.push(pack(merge->rank, at));
  };
  for (uint32_t at = 1; at + 2 < symbols.size(); ++at) consider(at);

  while (!candidates.empty()) {
    const uint32_t rank = candidates.top() >> 32;
    const auto at = static_cast<uint32_t>(candidates.top());
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (!merge || merge->rank != rank) continue;
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left.token = merge->merged;
    right.token = kNoToken;
    left.next = right.next;
    symbols[left.next].previous = at;
    consider(left.previous);
    consider(at);
  }

  for (uint32_t at = 1; symbols[at].token != kNoToken; at = symbols[at].next) tokens.push_back(symbols[at].token);
}

}  // namespace dyn
