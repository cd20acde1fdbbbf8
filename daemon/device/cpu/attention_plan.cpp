#include "daemon/device/cpu/attention_plan.h"

#include <hwy/base.h>

#include <algorithm>

namespace dyn {
namespace {

// The shared prefix that a sequence is in, or one of no blocks with just that sequence.
SharedPrefix prefix_of(const Batch& batch, uint32_t sequence) {
  const auto after = std::ranges::upper_bound(batch.shared_prefixes, sequence, {}, &SharedPrefix::first_sequence);
  const bool shares =
      after != batch.shared_prefixes.begin() && sequence < after[-1].first_sequence + after[-1].sequences;
  return shares ? after[-1] : SharedPrefix{sequence, 1, 0};
}

}  // namespace

void group_rows(const Batch& batch, std::span<const Row> rows, uint32_t block_tokens, GroupSize size,
                std::vector<RowGroup>& groups) {
  const uint32_t even_share = hwy::RoundUpTo(hwy::DivCeil(rows.size(), size_t{size.wanted_groups}), size.least_rows);
  const uint32_t max_count = std::min(even_share, size.most_rows);
  groups.clear();
  for (uint32_t first = 0; first < rows.size(); first += groups.back().count) {
    const SharedPrefix prefix = prefix_of(batch, rows[first].sequence - batch.sequences.data());
    const Sequence* last = &batch.sequences[prefix.first_sequence + prefix.sequences - 1];

    uint32_t count = 1;
    while (count < max_count && first + count < rows.size() && rows[first + count].sequence <= last) ++count;
    groups.push_back({first, count, prefix.blocks * block_tokens / kSpanTokens});
  }
}

void find_decode_blocks(const Batch& batch, uint32_t block_tokens, size_t max_blocks, std::vector<BlockId>& blocks) {
  blocks.clear();
  for (uint32_t index = 0; index < batch.sequences.size(); ++index) {
    const Sequence& sequence = batch.sequences[index];
    if (sequence.rows > 1) continue;
    const size_t first = prefix_of(batch, index).blocks, end = sequence.position / block_tokens + 1;
    const size_t count = std::min(end - first, max_blocks / batch.sequences.size());
    std::ranges::copy(sequence.blocks[0].subspan(end - count, count), std::back_inserter(blocks));
  }
}

}  // namespace dyn
