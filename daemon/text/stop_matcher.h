// Cuts a stream of text before the earliest of some stop strings, by Aho-Corasick: the time per byte depends neither on
// their number nor on their length.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/text/trie.h"

namespace dyn {

// The stop that starts first wins, and of two that start together, the shorter. So a match is final only once no
// longer stop that started before it can still match.
class StopMatcher {
 public:
  // No stop may be empty.
  explicit StopMatcher(std::span<const std::string_view> stops);
  StopMatcher(const StopMatcher&) = delete;

  // Appends to `released` the text that is now known to come before any stop.
  void push(std::string_view text, std::string& released);
  void finish(std::string& released);

  // The stop that ended the text, or empty.
  std::string_view stop() const { return ended_ ? match_ : std::string_view(); }

 private:
  struct Prefix;
  using Node = Trie<Prefix>::Node;
  static constexpr Node kRoot = Trie<Prefix>::kRoot;

  struct Prefix {
    std::string_view text;
    std::string_view stop;  // The longest stop that `text` ends with.
    Node fallback = kRoot;  // The longest other prefix that `text` ends with.
  };

  Node advance(Node node, char byte) const;

  std::vector<std::string> stops_;
  Trie<Prefix> prefixes_;
  Node held_ = kRoot;  // Held-back text is always a stop's prefix, so it needs no buffer.
  std::string_view match_;
  size_t match_at_ = std::string_view::npos;  // From the start of the held-back text.
  bool ended_ = false;
};

}  // namespace dyn
