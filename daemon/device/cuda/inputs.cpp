#include "daemon/device/cuda/inputs.h"

#include <algorithm>
#include <utility>

#include "daemon/base/error.h"

namespace dyn::gpu {

Inputs::Inputs(cudaStream_t stream, const StepLimits& limits, uint32_t block_tokens)
    : stream_(stream), block_tokens_(block_tokens) {
  const size_t group = limits.rows + limits.sequences * ceil_div(limits.context_tokens, block_tokens);
  capacity_ = 2 * limits.rows + limits.outputs + 3 * (limits.sequences + 1) + kMaxLayerGroups * group;
  for (PinnedArray<int32_t>& pinned : pinned_) pinned = make_pinned_array<int32_t>(capacity_);
  device_ = make_device_array<int32_t>(capacity_, "block tables");
}

void Inputs::send(const Batch& batch, uint32_t turn) {
  int32_t* pinned = pinned_[turn].get();
  const size_t count = lay_out(batch, pinned, on_host_) - pinned;
  invariant(count <= capacity_, "a batch is within the step's limits");
  lay_out(batch, device_.get(), on_device_);
  fill(batch);
  enqueue_copy(stream_, pinned, count, device_.get());
}

uint32_t Inputs::blocks_of(const Sequence& sequence) const {
  return ceil_div(sequence.position + sequence.rows, block_tokens_);
}

int32_t* Inputs::lay_out(const Batch& batch, int32_t* start, BatchArrays& arrays) const {
  const auto take = [&](size_t count) { return std::exchange(start, start + count); };
  const uint32_t rows = batch.tokens.size(), sequences = batch.sequences.size(), outputs = batch.output_rows.size();
  arrays = {.rows = rows,
            .sequences = sequences,
            .outputs = outputs,
            .tokens = take(rows),
            .positions = take(rows),
            .output_rows = take(outputs),
            .row_starts = take(sequences + 1),
            .block_starts = take(sequences + 1),
            .last_block_tokens = take(sequences)};
  size_t blocks = 0;
  for (const Sequence& sequence : batch.sequences) blocks += blocks_of(sequence);
  for (uint32_t group = 0; group < kMaxLayerGroups; ++group) {
    if (!batch.sequences[0].blocks[group].empty()) arrays.groups[group] = {take(rows), take(blocks)};
  }
  return start;
}

void Inputs::fill(const Batch& batch) {
  const BatchArrays& arrays = on_host_;
  std::ranges::copy(batch.tokens, arrays.tokens);
  std::ranges::copy(batch.output_rows, arrays.output_rows);
  arrays.row_starts[0] = arrays.block_starts[0] = 0;
  for (uint32_t i = 0; i < arrays.sequences; ++i) {
    const Sequence& sequence = batch.sequences[i];
    const int32_t first_row = arrays.row_starts[i], first_block = arrays.block_starts[i];
    arrays.row_starts[i + 1] = first_row + sequence.rows;
    arrays.block_starts[i + 1] = first_block + blocks_of(sequence);
    arrays.last_block_tokens[i] = (sequence.position + sequence.rows - 1) % block_tokens_ + 1;
    for (uint32_t row = 0; row < sequence.rows; ++row) arrays.positions[first_row + row] = sequence.position + row;
    for (uint32_t group = 0; group < kMaxLayerGroups; ++group) {
      const auto [row_blocks, blocks] = arrays.groups[group];
      if (blocks == nullptr) continue;
      std::copy_n(sequence.blocks[group].begin(), blocks_of(sequence), blocks + first_block);
      for (uint32_t row = 0; row < sequence.rows; ++row) {
        row_blocks[first_row + row] = sequence.blocks[group][(sequence.position + row) / block_tokens_];
      }
    }
  }
}

}  // namespace dyn::gpu
