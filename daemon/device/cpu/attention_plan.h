// Which rows of a step attend together, and which blocks they will wait for.
#pragma once

#include <vector>

#include "daemon/device/cpu/kernels.h"

namespace dyn {

struct GroupSize {
  uint32_t least_rows, most_rows;
  uint32_t wanted_groups;  // groups shrink towards least_rows until there are this many, so that all threads have work
};

// Splits `rows`, which are some or all of the batch's in its order, into groups of one sequence or one shared prefix.
void group_rows(const Batch& batch, std::span<const Row> rows, uint32_t block_tokens, GroupSize size,
                std::vector<RowGroup>& groups);

// The blocks of the first layer group that only a single row reads, in the batch's order. Each sequence gives its
// last ones, at most an equal share of `max_blocks`.
void find_decode_blocks(const Batch& batch, uint32_t block_tokens, size_t max_blocks, std::vector<BlockId>& blocks);

}  // namespace dyn
