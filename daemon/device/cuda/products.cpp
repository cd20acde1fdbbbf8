// cuBLASLt's matrices are column-major. Read so, our row-major ones are their own transposes, and the product is
// out = transpose(weights) * in.
#include "daemon/device/cuda/products.h"

#include <bit>

#include "daemon/base/error.h"

namespace dyn::gpu {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;

void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) throw Error("cuBLASLt cannot {}: {}", action, cublasLtGetStatusName(status));
}

template <typename Owner, typename Function, typename... Arguments>
Owner create(Function function, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  check(function(&handle, arguments...), "make a handle");
  return Owner(handle);
}

}  // namespace

uint32_t bucket_rows(uint32_t rows) { return rows <= 16 ? std::bit_ceil(rows) : round_up(rows, rows <= 512 ? 16 : 64); }

Products::Products(cudaStream_t stream)
    : stream_(stream),
      library_(create<decltype(library_)>(cublasLtCreate)),
      operation_(create<decltype(operation_)>(cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F)),
      preference_(create<decltype(preference_)>(cublasLtMatmulPreferenceCreate)),
      workspace_(make_device_array<std::byte>(kWorkspaceBytes, "workspace for products")) {
  const cublasOperation_t transpose = CUBLAS_OP_T;
  check(cublasLtMatmulDescSetAttribute(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose),
        "transpose the weights");
  check(cublasLtMatmulPreferenceSetAttribute(preference_.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kWorkspaceBytes, sizeof kWorkspaceBytes),
        "take a workspace");
  // By default the pieces of a split sum may be rounded to the output's type. Sums that are not split stay allowed.
  const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  check(cublasLtMatmulPreferenceSetAttribute(preference_.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
                                             sizeof schemes),
        "keep its sums in float32");
}

Products::Plan Products::make_plan(const Problem& problem) const {
  const auto layout = [](cudaDataType_t type, uint32_t width, uint32_t count) {
    return create<Layout>(cublasLtMatrixLayoutCreate, type, width, count, width);
  };
  Plan plan{.weights = layout(CUDA_R_16BF, problem.inputs, problem.outputs),
            .in = layout(CUDA_R_16BF, problem.inputs, problem.rows),
            .out = layout(problem.out_type, problem.outputs, problem.rows)};
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(library_.get(), operation_.get(), plan.weights.get(), plan.in.get(),
                                     plan.out.get(), plan.out.get(), preference_.get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
    throw Error("cuBLASLt has no algorithm for {} rows, {} inputs and {} outputs: {}", problem.rows, problem.inputs,
                problem.outputs, cublasLtGetStatusName(status));
  }
  plan.algorithm = best.algo;
  return plan;
}

void Products::run(const Product& product, cudaDataType_t out_type, float kept_share, void* out) {
  if (product.rows == 0) return;
  const Problem problem{bucket_rows(product.rows), product.outputs, product.inputs, out_type};
  auto known = plans_.find(problem);
  if (known == plans_.end()) known = plans_.emplace(problem, make_plan(problem)).first;
  const Plan& plan = known->second;
  const float one = 1;
  check(cublasLtMatmul(library_.get(), operation_.get(), &one, product.weights, plan.weights.get(), product.in,
                       plan.in.get(), &kept_share, out, plan.out.get(), out, plan.out.get(), &plan.algorithm,
                       workspace_.get(), kWorkspaceBytes, stream_),
        "multiply");
}

}  // namespace dyn::gpu
