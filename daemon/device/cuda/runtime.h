// The CUDA runtime's resources as owning types, and its failures as exceptions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

namespace dyn::gpu {

using Bf16 = __nv_bfloat16;

constexpr size_t kMiB = size_t{1} << 20;

constexpr size_t ceil_div(size_t count, size_t unit) { return (count + unit - 1) / unit; }
constexpr size_t round_up(size_t count, size_t unit) { return ceil_div(count, unit) * unit; }

// Throws Error: "cannot <action> on the GPU: <why>". A kernel's fault shows in some later call, and in all after it.
void check(cudaError_t status, const char* action);

// Makes the first GPU this thread's, or says why it will not do. Returns its description.
std::string open_card();

size_t free_device_bytes();

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

// Owns a handle of a pointer type.
template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
template <typename T>
using DeviceArray = std::unique_ptr<T, Releaser<cudaFree>>;
template <typename T>
using PinnedArray = std::unique_ptr<T, Releaser<cudaFreeHost>>;

Stream make_stream();
// Waiting for one that was never recorded returns at once.
Event make_event();

// Zeroed, and aligned to 256 bytes. `what` names it in an error.
void* allocate_on_device(size_t bytes, const char* what);
void* allocate_pinned(size_t bytes);

template <typename T>
DeviceArray<T> make_device_array(size_t count, const char* what) {
  return DeviceArray<T>(static_cast<T*>(allocate_on_device(count * sizeof(T), what)));
}

template <typename T>
PinnedArray<T> make_pinned_array(size_t count) {
  return PinnedArray<T>(static_cast<T*>(allocate_pinned(count * sizeof(T))));
}

// Between pinned and device memory, either way. The pinned side is in use until the stream has passed this.
template <typename T>
void enqueue_copy(cudaStream_t stream, const T* from, size_t count, T* to) {
  check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, stream), "copy memory");
}

}  // namespace dyn::gpu
