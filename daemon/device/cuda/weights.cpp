#include "daemon/device/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "daemon/base/error.h"
#include "daemon/device/cuda/kernels.h"

namespace dyn::gpu {
namespace {

constexpr size_t kAlignment = 256;  // which cuBLASLt's heuristics assume
constexpr size_t kPaddingBytes = 16 * kMiB;

}  // namespace

Weights::Weights(cudaStream_t stream, size_t unpadded_bytes)
    : stream_(stream),
      arena_bytes_(unpadded_bytes + kPaddingBytes),
      arena_(make_device_array<std::byte>(arena_bytes_, "weights")),
      piece_(make_device_array<std::byte>(kPieceBytes, "weights in transit")) {}

Matrix Weights::load_matrix(std::span<const HostTensor> parts) {
  Matrix matrix{0, 0, static_cast<uint32_t>(parts[0].columns)};
  for (const HostTensor& part : parts) matrix.outputs += part.rows;
  matrix.offset = append(round_up(matrix.outputs, kWidthUnit) * matrix.inputs * sizeof(Bf16));
  Bf16* to = at(matrix);
  for (const HostTensor& part : parts) {
    upload(part, to);
    to += part.rows * part.columns;
  }
  return matrix;
}

Vector Weights::load_vector(const HostTensor& tensor) {
  const uint32_t size = tensor.rows * tensor.columns;
  const Vector vector{append(size * sizeof(float)), size};
  upload(tensor, at(vector));
  return vector;
}

size_t Weights::append(size_t bytes) {
  const size_t offset = round_up(used_bytes_, kAlignment);
  if (offset + bytes > arena_bytes_) throw Error("{} more bytes of weights do not fit in {}", bytes, arena_bytes_);
  used_bytes_ = offset + bytes;
  return offset;
}

template <typename To>
void Weights::upload(const HostTensor& tensor, To* to) {
  for (size_t done = 0; done < tensor.bytes(); done += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, tensor.bytes() - done);
    std::swap(buffers_[0], buffers_[1]);
    const Buffer& buffer = buffers_[0];
    check(cudaEventSynchronize(buffer.copied.get()), "load weights");
    std::memcpy(buffer.bytes.get(), tensor.data + done, bytes);
    enqueue_copy(stream_, buffer.bytes.get(), bytes, piece_.get());
    check(cudaEventRecord(buffer.copied.get(), stream_), "load weights");
    convert(stream_, tensor.type, piece_.get(), bytes / tensor.element_bytes(), to + done / tensor.element_bytes());
  }
}

}  // namespace dyn::gpu
