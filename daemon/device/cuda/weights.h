// The weights' arena on the GPU, and the way there through pinned buffers.
#pragma once

#include <array>

#include "daemon/device/cuda/runtime.h"
#include "daemon/device/device.h"

namespace dyn::gpu {

class Weights {
 public:
  Weights(cudaStream_t stream, size_t unpadded_bytes);

  // The parts lie one after another, row-major, and zero rows follow up to a multiple of kWidthUnit.
  Matrix load_matrix(std::span<const HostTensor> parts);
  Vector load_vector(const HostTensor& tensor);

  Bf16* at(const Matrix& matrix) const { return reinterpret_cast<Bf16*>(arena_.get() + matrix.offset); }
  float* at(const Vector& vector) const { return reinterpret_cast<float*>(arena_.get() + vector.offset); }

 private:
  static constexpr size_t kPieceBytes = 4 * kMiB;

  struct Buffer {
    PinnedArray<std::byte> bytes = make_pinned_array<std::byte>(kPieceBytes);
    Event copied = make_event();
  };

  size_t append(size_t bytes);
  template <typename To>
  void upload(const HostTensor& tensor, To* to);

  cudaStream_t stream_;
  size_t arena_bytes_, used_bytes_ = 0;
  DeviceArray<std::byte> arena_;
  DeviceArray<std::byte> piece_;   // as the checkpoint has it, before it is converted
  std::array<Buffer, 2> buffers_;  // the host fills one while the other is copied
};

}  // namespace dyn::gpu
