// What our kernels share: a checked launch, and reductions over a block of threads.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "daemon/device/cuda/runtime.h"

namespace dyn::gpu {

template <typename... Parameters, typename... Arguments>
void enqueue(cudaStream_t stream, dim3 blocks, int threads, void (*kernel)(Parameters...), Arguments... arguments) {
  if (blocks.x == 0) return;
  const cudaLaunchConfig_t config{blocks, dim3(threads), 0, stream, nullptr, 0};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

// Every thread of the block calls it, and gets the result. The order of the operations is fixed.
template <int kThreads, typename T, typename Operation>
__device__ T reduce_block(T value, Operation operation) {
  using Reduce = cub::BlockReduce<T, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ T result;
  value = Reduce(storage).Reduce(value, operation);
  if (threadIdx.x == 0) result = value;
  __syncthreads();
  value = result;
  __syncthreads();  // before a next call writes either again
  return value;
}

template <int kThreads, typename T>
__device__ T sum_block(T value) {
  return reduce_block<kThreads>(value, [](T a, T b) { return a + b; });
}

}  // namespace dyn::gpu
