// Our kernels between the matrix products. Each call enqueues one, and does nothing for no rows.
//
// All pointers are the device's. Rows are dense, and every width is a multiple of kWidthUnit.
#pragma once

#include <cstdint>

#include "daemon/device/cuda/runtime.h"
#include "daemon/device/device.h"

namespace dyn::gpu {

constexpr uint32_t kWidthUnit = 8;  // the BF16 values of one 16-byte access
constexpr uint32_t kMaxHeadDim = 128;

// One layer's part of the KV pool, which is [block][layer][K, V][token][head][dimension].
struct LayerCache {
  Bf16 *keys, *values;  // of block 0
  size_t block_stride;  // in elements
  uint32_t block_tokens;
};

// Where a kernel runs, and on how many rows.
struct Launch {
  cudaStream_t stream;
  uint32_t rows;
};

// `To` is Bf16 or float.
template <typename To>
void convert(cudaStream_t stream, DataType type, const void* from, uint32_t count, To* to);

// `earlier` is the choices of the step before, for pending tokens.
void embed(Launch launch, const Token* tokens, const Choice* earlier, const Bf16* table, uint32_t width,
           float* residual);

void normalize(Launch launch, const float* residual, const float* gain, float epsilon, uint32_t width, Bf16* normed);

// Turns q in place, and writes k, turned, and v to each row's block.
void rope_and_append(Launch launch, const Shape& shape, const float* frequencies, const int32_t* positions,
                     const BlockId* blocks, Bf16* qkv, const LayerCache& cache);

// A row of `gate_up` is `width` gates, then as many ups.
void gate(Launch launch, const Bf16* gate_up, uint32_t width, Bf16* gated);

// Row i of `to` is row indices[i] of `from`, and the two do not overlap. `T` is Bf16 or float.
template <typename T>
void gather(Launch launch, const int32_t* indices, const T* from, uint32_t width, T* to);

}  // namespace dyn::gpu
