// A batch as the kernels want it: flat arrays of integers, packed in pinned memory and sent in one copy.
#pragma once

#include <array>

#include "daemon/device/batch.h"
#include "daemon/device/cuda/runtime.h"

namespace dyn::gpu {

struct BatchArrays {
  uint32_t rows, sequences, outputs;
  int32_t *tokens, *positions;  // for each row
  int32_t* output_rows;
  int32_t *row_starts, *block_starts;  // for each sequence, and then the end
  int32_t* last_block_tokens;          // for each sequence: from 1 to a whole block

  struct Group {
    BlockId* row_blocks;  // where each row's KV goes
    BlockId* blocks;      // each sequence's, up to that of its last row
  };
  std::array<Group, kMaxLayerGroups> groups;  // null for those that the model lacks
};

class Inputs {
 public:
  Inputs(cudaStream_t stream, const StepLimits& limits, uint32_t block_tokens);

  // `turn` picks the pinned buffer, whose last copy must be over. The device needs only one: the stream has the copy
  // wait for the step before.
  void send(const Batch& batch, uint32_t turn);

  const BatchArrays& on_host() const { return on_host_; }
  const BatchArrays& on_device() const { return on_device_; }

 private:
  uint32_t blocks_of(const Sequence& sequence) const;
  // Places the batch's arrays from `start` on, and returns their end.
  int32_t* lay_out(const Batch& batch, int32_t* start, BatchArrays& arrays) const;
  void fill(const Batch& batch);

  cudaStream_t stream_;
  uint32_t block_tokens_;
  size_t capacity_;
  std::array<PinnedArray<int32_t>, kMaxStepsInFlight> pinned_;
  DeviceArray<int32_t> device_;
  BatchArrays on_host_{}, on_device_{};
};

}  // namespace dyn::gpu
