// Tensors as a checkpoint would hold them, made from numbers and read back as numbers.
#pragma once

#include <vector>

#include "daemon/device/device.h"

namespace dyn::test {

using Values = std::vector<double>;

// To the nearest, and of two to the even one.
double round_to_bf16(double value);

Values decode(const HostTensor& tensor);

// Its data starts at an odd address, as it may in a file.
class Tensor {
 public:
  Tensor(DataType type, size_t columns, const Values& values);

  HostTensor view() const { return {type_, rows_, columns_, bytes_.data() + 1}; }

 private:
  DataType type_;
  size_t rows_, columns_;
  std::vector<std::byte> bytes_;
};

}  // namespace dyn::test
