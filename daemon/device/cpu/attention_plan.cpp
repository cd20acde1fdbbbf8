#include "daemon/device/cpu/attention_plan.h"

#include <hwy/base.h>

#include <algorithm>

namespace dyn {

void group_rows(const Batch& batch, std::span<const Row> rows, uint32_t block_tokens, GroupSize size,
                std::vector<RowGroup>& groups) {
  const uint32_t even_share = hwy::RoundUpTo(hwy::DivCeil(rows.size(), size_t{size.wanted_groups}), size.least_rows);
  const uint32_t group_rows = std::min(even_share, size.most_rows);
  auto prefix = batch.shared_prefixes.begin();
  groups.clear();
  for (uint32_t first = 0; first < rows.size(); first += groups.back().count) {
    const uint32_t sequence = rows[first].sequence - batch.sequences.data();
    while (prefix != batch.shared_prefixes.end() && prefix->first_sequence + prefix->sequences <= sequence) ++prefix;
    const bool shares = prefix != batch.shared_prefixes.end() && prefix->first_sequence <= sequence;
    const Sequence* last = &batch.sequences[shares ? prefix->first_sequence + prefix->sequences - 1 : sequence];

    uint32_t count = 1;
    while (count < group_rows && first + count < rows.size() && rows[first + count].sequence <= last) ++count;
    groups.push_back({first, count, shares ? prefix->blocks * block_tokens / kSpanTokens : 0});
  }
}

}  // namespace dyn
