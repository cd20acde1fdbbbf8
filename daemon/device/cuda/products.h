// Matrix products by cuBLASLt: BF16 in, float32 sums, and the first algorithm that its heuristic gives.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>

#include "daemon/device/cuda/runtime.h"

namespace dyn::gpu {

// A row count that cuBLASLt has not seen stalls a step for milliseconds, so counts are rounded up to a few that can all
// be run at start-up. What the extra rows hold does not matter: a row of a product depends on its own input alone.
uint32_t bucket_rows(uint32_t rows);

// out[row][output] = sum over i of in[row][i] * weights[output][i]. Both `in` and `out` have room for the bucket.
struct Product {
  const Bf16 *in, *weights;
  uint32_t rows, outputs, inputs;
};

class Products {
 public:
  explicit Products(cudaStream_t stream);

  // Each does nothing for no rows.
  void store(const Product& product, Bf16* out) { run(product, CUDA_R_16BF, 0, out); }
  void store(const Product& product, float* out) { run(product, CUDA_R_32F, 0, out); }
  void add(const Product& product, float* out) { run(product, CUDA_R_32F, 1, out); }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Problem {
    uint32_t rows, outputs, inputs;
    cudaDataType_t out_type;

    auto operator<=>(const Problem&) const = default;
  };

  struct Plan {
    Layout weights, in, out;
    cublasLtMatmulAlgo_t algorithm;
  };

  Plan make_plan(const Problem& problem) const;
  void run(const Product& product, cudaDataType_t out_type, float kept_share, void* out);

  cudaStream_t stream_;
  Owned<cublasLtHandle_t, cublasLtDestroy> library_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference_;
  DeviceArray<std::byte> workspace_;
  std::map<Problem, Plan> plans_;
};

}  // namespace dyn::gpu
