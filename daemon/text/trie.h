// A tree of byte strings, with a value at each prefix.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <vector>

namespace dyn {

template <typename Value>
class Trie {
 public:
  using Node = uint32_t;
  static constexpr Node kRoot = 0;

  // kRoot if there is none.
  Node child(Node parent, char byte) const {
    const auto found = edges_.find(edge(parent, byte));
    return found == edges_.end() ? kRoot : found->second;
  }

  // The child, made if it is new.
  Node grow(Node parent, char byte) {
    const auto [found, is_new] = edges_.try_emplace(edge(parent, byte), values_.size());
    if (is_new) values_.emplace_back();
    return found->second;
  }

  Value& operator[](Node node) { return values_[node]; }
  const Value& operator[](Node node) const { return values_[node]; }

 private:
  static uint64_t edge(Node parent, char byte) { return uint64_t{parent} << 8 | static_cast<uint8_t>(byte); }

  boost::unordered_flat_map<uint64_t, Node> edges_;
  std::vector<Value> values_ = std::vector<Value>(1);
};

}  // namespace dyn
