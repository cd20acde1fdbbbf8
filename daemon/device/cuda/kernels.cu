#include "daemon/device/cuda/kernels.h"

#include <cuda_fp16.h>

#include "daemon/device/cuda/block.cuh"

namespace dyn::gpu {
namespace {

// Block x is the row. A thread takes eight neighbouring values at a time.
constexpr int kThreads = 256;
constexpr uint32_t kBlockColumns = kThreads * kWidthUnit;
static_assert(kMaxHeadDim / 2 <= kThreads);

template <typename T>
struct alignas(16) Eight {
  T at[kWidthUnit];
};

template <typename To, typename From>
__device__ Eight<To> cast(const Eight<From> from) {
  Eight<To> to;
#pragma unroll
  for (uint32_t i = 0; i < kWidthUnit; ++i) to.at[i] = To(from.at[i]);
  return to;
}

template <typename T>
__device__ Eight<float> load(const T* from) {
  return cast<float>(*reinterpret_cast<const Eight<T>*>(from));
}

template <typename T>
__device__ void store(T* to, const Eight<float>& values) {
  *reinterpret_cast<Eight<T>*>(to) = cast<T>(values);
}

// A kernel that needs nothing of a whole row spreads it over block y.
dim3 spread(Launch launch, uint32_t width) { return dim3(launch.rows, ceil_div(width, kBlockColumns)); }
__device__ uint32_t spread_column() { return blockIdx.y * kBlockColumns + threadIdx.x * kWidthUnit; }

template <typename From, typename To>
__global__ void convert_kernel(const void* from, uint32_t count, To* to) {
  const uint32_t at = blockIdx.x * kThreads + threadIdx.x;
  if (at < count) to[at] = To(float(static_cast<const From*>(from)[at]));
}

__global__ void embed_kernel(const Token* tokens, const Choice* earlier, const Bf16* table, uint32_t width,
                             float* residual) {
  const size_t row = blockIdx.x, column = spread_column();
  if (column >= width) return;
  const size_t token = tokens[row] >= 0 ? tokens[row] : max(earlier[pending_index(tokens[row])].token, 0);
  store(residual + row * width + column, load(table + token * width + column));
}

__global__ void normalize_kernel(const float* residual, const float* gain, float epsilon, uint32_t width,
                                 Bf16* normed) {
  const size_t start = size_t{blockIdx.x} * width;
  float squares = 0;
  for (uint32_t column = threadIdx.x * kWidthUnit; column < width; column += kBlockColumns) {
    const Eight<float> values = load(residual + start + column);
#pragma unroll
    for (const float value : values.at) squares += value * value;
  }
  const float factor = rsqrtf(sum_block<kThreads>(squares) / width + epsilon);
  for (uint32_t column = threadIdx.x * kWidthUnit; column < width; column += kBlockColumns) {
    Eight<float> values = load(residual + start + column);
    const Eight<float> gains = load(gain + column);
#pragma unroll
    for (uint32_t i = 0; i < kWidthUnit; ++i) values.at[i] *= factor * gains.at[i];
    store(normed + start + column, values);
  }
}

__global__ void rope_and_append_kernel(Shape shape, const float* frequencies, const int32_t* positions,
                                       const BlockId* blocks, Bf16* qkv, LayerCache cache) {
  __shared__ float sines[kMaxHeadDim / 2], cosines[kMaxHeadDim / 2];
  const size_t row = blockIdx.x;
  const uint32_t position = positions[row], half = shape.head_dim / 2;
  if (threadIdx.x < half) sincosf(position * frequencies[threadIdx.x], &sines[threadIdx.x], &cosines[threadIdx.x]);
  __syncthreads();

  const uint32_t first_k = shape.q_heads, first_v = first_k + shape.kv_heads, heads = first_v + shape.kv_heads;
  const size_t slot =
      blocks[row] * cache.block_stride + position % cache.block_tokens * shape.kv_heads * shape.head_dim;
  for (uint32_t pair = threadIdx.x * kWidthUnit; pair < heads * half; pair += kBlockColumns) {
    const uint32_t head = pair / half, dimension = pair % half;
    Bf16* from = qkv + (row * heads + head) * shape.head_dim;
    Eight<float> low = load(from + dimension), high = load(from + half + dimension);
    if (head < first_v) {
#pragma unroll
      for (uint32_t i = 0; i < kWidthUnit; ++i) {
        const float a = low.at[i], b = high.at[i], sine = sines[dimension + i], cosine = cosines[dimension + i];
        low.at[i] = a * cosine - b * sine;
        high.at[i] = b * cosine + a * sine;
      }
    }
    Bf16* to = head < first_k   ? from
               : head < first_v ? cache.keys + slot + (head - first_k) * shape.head_dim
                                : cache.values + slot + (head - first_v) * shape.head_dim;
    store(to + dimension, low);
    store(to + half + dimension, high);
  }
}

__global__ void gate_kernel(const Bf16* gate_up, uint32_t width, Bf16* gated) {
  const size_t row = blockIdx.x, column = spread_column();
  if (column >= width) return;
  const Eight<float> gates = load(gate_up + 2 * row * width + column);
  Eight<float> values = load(gate_up + (2 * row + 1) * width + column);
#pragma unroll
  for (uint32_t i = 0; i < kWidthUnit; ++i) values.at[i] *= __fdividef(gates.at[i], 1 + __expf(-gates.at[i]));
  store(gated + row * width + column, values);
}

template <typename T>
__global__ void gather_kernel(const int32_t* indices, const T* from, uint32_t width, T* to) {
  const size_t row = blockIdx.x, source = indices[row], column = spread_column();
  if (column < width) store(to + row * width + column, load(from + source * width + column));
}

}  // namespace

template <typename To>
void convert(cudaStream_t stream, DataType type, const void* from, uint32_t count, To* to) {
  const auto kernel = type == DataType::kBf16  ? convert_kernel<Bf16, To>
                      : type == DataType::kF16 ? convert_kernel<__half, To>
                                               : convert_kernel<float, To>;
  enqueue(stream, ceil_div(count, kThreads), kThreads, kernel, from, count, to);
}
template void convert(cudaStream_t, DataType, const void*, uint32_t, Bf16*);
template void convert(cudaStream_t, DataType, const void*, uint32_t, float*);

void embed(Launch launch, const Token* tokens, const Choice* earlier, const Bf16* table, uint32_t width,
           float* residual) {
  enqueue(launch.stream, spread(launch, width), kThreads, embed_kernel, tokens, earlier, table, width, residual);
}

void normalize(Launch launch, const float* residual, const float* gain, float epsilon, uint32_t width, Bf16* normed) {
  enqueue(launch.stream, launch.rows, kThreads, normalize_kernel, residual, gain, epsilon, width, normed);
}

void rope_and_append(Launch launch, const Shape& shape, const float* frequencies, const int32_t* positions,
                     const BlockId* blocks, Bf16* qkv, const LayerCache& cache) {
  enqueue(launch.stream, launch.rows, kThreads, rope_and_append_kernel, shape, frequencies, positions, blocks, qkv,
          cache);
}

void gate(Launch launch, const Bf16* gate_up, uint32_t width, Bf16* gated) {
  enqueue(launch.stream, spread(launch, width), kThreads, gate_kernel, gate_up, width, gated);
}

template <typename T>
void gather(Launch launch, const int32_t* indices, const T* from, uint32_t width, T* to) {
  enqueue(launch.stream, spread(launch, width), kThreads, gather_kernel<T>, indices, from, width, to);
}
template void gather(Launch, const int32_t*, const Bf16*, uint32_t, Bf16*);
template void gather(Launch, const int32_t*, const float*, uint32_t, float*);

}  // namespace dyn::gpu
