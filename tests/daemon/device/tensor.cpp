#include "tests/daemon/device/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace dyn::test {
namespace {

uint32_t float_bits(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

uint32_t to_bits(DataType type, double value) {
  if (type == DataType::kF32) return float_bits(value);
  if (type == DataType::kBf16) return float_bits(round_to_bf16(value)) >> 16;
  const int exponent = std::max(std::ilogb(value), -14);  // F16, of finite values only
  return (value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + std::lrint(std::ldexp(std::abs(value), 10 - exponent));
}

double from_bits(DataType type, uint32_t bits) {
  if (type != DataType::kF16) return std::bit_cast<float>(type == DataType::kF32 ? bits : bits << 16);
  const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
  const double size = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits & 0x8000 ? -size : size;
}

}  // namespace

double round_to_bf16(double value) {
  if (!std::isfinite(value)) return value;
  const uint32_t bits = float_bits(value);
  return std::bit_cast<float>((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000);
}

Values decode(const HostTensor& tensor) {
  Values values(tensor.rows * tensor.columns);
  for (size_t i = 0; i < values.size(); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, tensor.data + i * tensor.element_bytes(), tensor.element_bytes());
    values[i] = from_bits(tensor.type, bits);
  }
  return values;
}

Tensor::Tensor(DataType type, size_t columns, const Values& values)
    : type_(type), rows_(values.size() / columns), columns_(columns) {
  const size_t element_bytes = HostTensor{type}.element_bytes();
  bytes_.resize(1 + values.size() * element_bytes);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = to_bits(type, values[i]);
    std::memcpy(&bytes_[1 + i * element_bytes], &bits, element_bytes);
  }
}

}  // namespace dyn::test
