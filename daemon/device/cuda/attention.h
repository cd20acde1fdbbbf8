// Causal, grouped-query attention over paged KV, for decode rows and prefill chunks alike. No FlashInfer type is here.
#pragma once

#include <memory>

#include "daemon/device/cuda/inputs.h"
#include "daemon/device/cuda/kernels.h"

namespace dyn::gpu {

constexpr bool attention_takes(uint32_t head_dim) { return head_dim == 64 || head_dim == 128; }

class Attention {
 public:
  Attention(cudaStream_t stream, const Shape& shape, uint32_t block_tokens);
  ~Attention();

  // Once a step, from the arrays on the host. `turn` picks the pinned buffer, whose last copy must be over.
  void plan(const BatchArrays& batch, uint32_t turn);
  // Once a layer, with the arrays on the device. The rows' own K and V are in the cache, q is still in its place in
  // `qkv`, and `out` is dense.
  void run(const BatchArrays& batch, uint32_t group, const LayerCache& cache, float scale, Bf16* qkv, Bf16* out) const;

 private:
  struct Plan;

  cudaStream_t stream_;
  Shape shape_;
  uint32_t block_tokens_;
  std::unique_ptr<Plan> plan_;
  std::array<PinnedArray<std::byte>, kMaxStepsInFlight> pinned_schedules_;
  DeviceArray<std::byte> schedule_;  // which piece of the work each thread block does
  DeviceArray<std::byte> partials_;  // results for pieces of a context, until they are merged
};

}  // namespace dyn::gpu
