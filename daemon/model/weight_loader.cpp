#include "daemon/model/weight_loader.h"

#include <utility>

#include "daemon/model/safetensors.h"

namespace dyn {

void WeightLoader::add(Matrix& target, Use use, std::vector<HostTensor> parts) {
  for (const HostTensor& part : parts) bytes_ += part.rows * part.columns * sizeof(uint16_t);
  matrices_.push_back({&target, use, std::move(parts)});
}

void WeightLoader::add(Vector& target, const HostTensor& tensor) {
  bytes_ += tensor.columns * sizeof(float);
  vectors_.push_back({&target, tensor});
}

void WeightLoader::load(Device& device) const {
  for (const MatrixSource& matrix : matrices_) {
    *matrix.target = device.load_matrix(matrix.use, matrix.parts);
    for (const HostTensor& part : matrix.parts) drop_pages(part);
  }
  for (const VectorSource& vector : vectors_) *vector.target = device.load_vector(vector.tensor);
}

}  // namespace dyn
