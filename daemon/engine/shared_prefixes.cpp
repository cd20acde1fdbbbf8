#include "daemon/engine/shared_prefixes.h"

#include <algorithm>
#include <limits>

namespace dyn {

SharedPrefixFinder::SharedPrefixFinder(uint32_t max_sequences, CacheLayout layout)
    : layout_(layout), common_(max_sequences), best_(max_sequences + 1) {
  prefixes_.reserve(max_sequences / 2);
}

std::span<const SharedPrefix> SharedPrefixFinder::find(std::span<const Sequence> sequences) {
  for (uint32_t last = 0; last < sequences.size(); ++last) {
    common_[last] = last == 0 ? 0 : common_blocks(sequences[last - 1], sequences[last]);
    Best best{best_[last].saved_loads, {last, 1, 0}};
    uint32_t blocks = std::numeric_limits<uint32_t>::max();
    for (uint32_t first = last; common_[first] > 0;) {
      blocks = std::min(blocks, common_[first--]);
      const uint64_t saved_loads = best_[first].saved_loads + uint64_t{blocks} * (last - first);
      if (saved_loads >= best.saved_loads) best = {saved_loads, {first, last - first + 1, blocks}};
    }
    best_[last + 1] = best;
  }

  prefixes_.clear();
  for (size_t end = sequences.size(); end > 0; end = best_[end].last.first_sequence) {
    if (best_[end].last.sequences > 1) prefixes_.push_back(best_[end].last);
  }
  std::ranges::reverse(prefixes_);
  return prefixes_;
}

uint32_t SharedPrefixFinder::common_blocks(const Sequence& a, const Sequence& b) const {
  uint32_t blocks = std::min(a.position, b.position) / layout_.block_tokens;
  for (uint32_t group = 0; group < layout_.groups; ++group) {
    const auto head = a.blocks[group].first(blocks);
    blocks = std::ranges::mismatch(head, b.blocks[group]).in1 - head.begin();
  }
  return blocks;
}

}  // namespace dyn
