#include "daemon/device/cuda/runtime.h"

#include "daemon/base/error.h"

namespace dyn::gpu {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void require_driver_and_gpu() {
  int driver = 0, count = 0;
  check(cudaDriverGetVersion(&driver), "read the driver's version");
  if (driver == 0) throw Error("CUDA needs NVIDIA's driver, and its libcuda.so.1 is not installed");
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error("NVIDIA's driver is too old: it runs CUDA {}, and dyn was built with CUDA {}", version_text(driver),
                version_text(CUDART_VERSION));
  }
  if (status == cudaErrorNoDevice) throw Error("CUDA finds no GPU: see nvidia-smi and CUDA_VISIBLE_DEVICES");
  check(status, "start CUDA");
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Error("cannot {} on the GPU: {} (CUDA error {})", action, cudaGetErrorString(status), static_cast<int>(status));
}

std::string open_card() {
  require_driver_and_gpu();
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, 0), "read the card's properties");
  if (card.major < 8) throw Error("the {} is sm_{}{}, and dyn needs sm_80 or newer", card.name, card.major, card.minor);
  check(cudaSetDevice(0), "make a context");
  return fmt::format("{}, sm_{}{}, {} MiB", card.name, card.major, card.minor, card.totalGlobalMem / kMiB);
}

size_t free_device_bytes() {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the free memory");
  return free;
}

// A blocking stream, so that it follows the zeroing of new memory on the default one.
Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream), "make a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Event(event);
}

void* allocate_on_device(size_t bytes, const char* what) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // or the next launch would be blamed for it
    throw Error("the GPU has {} MiB free, too little for {} MiB of {}", free_device_bytes() / kMiB,
                ceil_div(bytes, kMiB), what);
  }
  check(status, "allocate memory");
  check(cudaMemset(memory, 0, bytes), "clear memory");
  return memory;
}

void* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), fmt::format("pin {} bytes of host memory for use", bytes).c_str());
  return memory;
}

}  // namespace dyn::gpu
