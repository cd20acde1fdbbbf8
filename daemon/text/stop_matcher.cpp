#include "daemon/text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace dyn {

StopMatcher::StopMatcher(std::span<const std::string_view> stops) : stops_(stops.begin(), stops.end()) {
  struct Branch {
    std::string_view stop;
    Node tip;
  };
  std::vector<Branch> growing;
  growing.reserve(stops_.size());
  for (const std::string& stop : stops_) growing.push_back({stop, kRoot});

  // All stops grow together, a byte at a time, since a prefix falls back on a shorter one.
  for (size_t length = 1; !growing.empty(); ++length) {
    for (auto& [stop, tip] : growing) {
      const char byte = stop[length - 1];
      const Node fallback = tip == kRoot ? kRoot : advance(prefixes_[tip].fallback, byte);
      tip = prefixes_.grow(tip, byte);
      Prefix& prefix = prefixes_[tip];
      if (prefix.text.empty()) prefix = {stop.substr(0, length), prefixes_[fallback].stop, fallback};
      if (length == stop.size()) prefix.stop = stop;
    }
    std::erase_if(growing, [&](const Branch& branch) { return branch.stop.size() == length; });
  }
}

StopMatcher::Node StopMatcher::advance(Node node, char byte) const {
  while (true) {
    const Node child = prefixes_.child(node, byte);
    if (child != kRoot || node == kRoot) return child;
    node = prefixes_[node].fallback;
  }
}

void StopMatcher::push(std::string_view text, std::string& released) {
  if (ended_) return;
  const std::string_view held = prefixes_[held_].text;
  size_t clear = 0;  // Of `held` and then `text`, the bytes in which no stop can start.
  for (size_t i = 0; i < text.size() && !ended_; ++i) {
    held_ = advance(held_, text[i]);
    const Prefix& prefix = prefixes_[held_];
    const size_t end = held.size() + i + 1;
    if (!prefix.stop.empty() && end - prefix.stop.size() < match_at_) {
      match_ = prefix.stop;
      match_at_ = end - match_.size();
    }
    clear = std::min(end - prefix.text.size(), match_at_);
    ended_ = clear == match_at_;
  }
  released.append(held, 0, clear);
  if (clear > held.size()) released.append(text, 0, clear - held.size());
  if (!match_.empty()) match_at_ -= clear;
}

void StopMatcher::finish(std::string& released) {
  if (!std::exchange(ended_, true)) released.append(prefixes_[held_].text, 0, match_at_);
}

}  // namespace dyn
