// Which rows of a step attend together.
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

}  // namespace dyn
