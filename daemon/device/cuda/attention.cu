// FlashInfer's FA2 tensor-core kernel. That interface is internal to FlashInfer, so only this file uses it. Its plain
// decode kernel is of no use here: it lacks groups of 5 and 7 query heads.
#include "daemon/device/cuda/attention.h"

#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>
#include <flashinfer/attention/scheduler.cuh>

namespace dyn::gpu {
namespace {

namespace fi = flashinfer;
using Params = fi::BatchPrefillPagedParams<Bf16, Bf16, Bf16, int32_t>;
using Variant = fi::DefaultAttention</*custom mask*/ false, /*window*/ false, /*soft cap*/ false, /*alibi*/ false>;

// The planner throws if either is too small. A schedule has 12 bytes for each tile of 16 or more queries. Contexts are
// split only while there are at most two tiles for each SM, and a tile's partial results are at most 65 KiB.
constexpr size_t kScheduleBytes = 8 * kMiB;
constexpr size_t kPartialsBytes = 64 * kMiB;

template <uint32_t kTileRows, uint32_t kHeadDim>
constexpr auto kLauncher = fi::BatchPrefillWithPagedKVCacheDispatched<
    /*SAME_KV_STRIDES=*/true, kTileRows, kHeadDim, kHeadDim, fi::PosEncodingMode::kNone,
    /*USE_FP16_QK_REDUCTION=*/false, fi::MaskMode::kCausal, /*USE_TOKEN_HEAD_SF=*/false, Variant, Params>;

// These are the only tiles that the planner picks for our head sizes.
template <uint32_t kHeadDim>
auto launcher(int64_t tile_rows) {
  if (tile_rows == 16) return kLauncher<16, kHeadDim>;
  return tile_rows == 64 ? kLauncher<64, kHeadDim> : kLauncher<128, kHeadDim>;
}

}  // namespace

struct Attention::Plan : fi::PrefillPlanInfo {};

Attention::Attention(cudaStream_t stream, const Shape& shape, uint32_t block_tokens)
    : stream_(stream),
      shape_(shape),
      block_tokens_(block_tokens),
      plan_(std::make_unique<Plan>()),
      schedule_(make_device_array<std::byte>(kScheduleBytes, "workspace for attention")),
      partials_(make_device_array<std::byte>(kPartialsBytes, "workspace for attention")) {
  for (PinnedArray<std::byte>& pinned : pinned_schedules_) pinned = make_pinned_array<std::byte>(kScheduleBytes);
}

Attention::~Attention() = default;

void Attention::plan(const BatchArrays& batch, uint32_t turn) {
  check(fi::PrefillPlan<int32_t>(partials_.get(), kPartialsBytes, schedule_.get(), pinned_schedules_[turn].get(),
                                 kScheduleBytes, *plan_, batch.row_starts, batch.block_starts, batch.rows,
                                 batch.sequences, shape_.q_heads, shape_.kv_heads, shape_.head_dim, shape_.head_dim,
                                 block_tokens_, /*enable_cuda_graph=*/false, sizeof(Bf16), /*window_left=*/-1,
                                 /*fixed_split_size=*/0, /*disable_split_kv=*/false, /*num_colocated_ctas=*/0,
                                 /*uniform_q_len=*/0, /*fixed_uniform_q_len=*/false, stream_, sizeof(Bf16)),
        "plan attention");
}

void Attention::run(const BatchArrays& batch, uint32_t group, const LayerCache& cache, float scale, Bf16* qkv,
                    Bf16* out) const {
  // With kNHD the strides are read as those of a block, a token and a head.
  const int64_t strides[] = {static_cast<int64_t>(cache.block_stride), shape_.kv_heads * shape_.head_dim,
                             shape_.head_dim};
  Params params;
  params.paged_kv = fi::paged_kv_t<Bf16, int32_t>(
      shape_.kv_heads, block_tokens_, shape_.head_dim, batch.sequences, fi::QKVLayout::kNHD, cache.keys, cache.values,
      strides, batch.groups[group].blocks, batch.block_starts, batch.last_block_tokens);
  params.q = qkv;
  params.q_indptr = batch.row_starts;
  params.q_stride_n = (shape_.q_heads + 2 * shape_.kv_heads) * shape_.head_dim;
  params.q_stride_h = shape_.head_dim;
  params.o = out;
  params.num_qo_heads = shape_.q_heads;
  params.group_size = fi::uint_fastdiv(shape_.q_heads / shape_.kv_heads);
  params.sm_scale = scale;
  params.window_left = -1;

  const auto scheduled = [&](int64_t offset) { return reinterpret_cast<int32_t*>(schedule_.get() + offset); };
  params.request_indices = scheduled(plan_->request_indices_offset);
  params.qo_tile_indices = scheduled(plan_->qo_tile_indices_offset);
  params.kv_tile_indices = scheduled(plan_->kv_tile_indices_offset);
  params.o_indptr = scheduled(plan_->o_indptr_offset);
  params.kv_chunk_size_ptr = scheduled(plan_->kv_chunk_size_ptr_offset);
  params.padded_batch_size = plan_->padded_batch_size;
  params.max_total_num_rows = plan_->total_num_rows;

  // These two being null is what tells the launcher that no context is split.
  Bf16* partial_values = nullptr;
  float* partial_sums = nullptr;
  if (plan_->split_kv) {
    params.merge_indptr = scheduled(plan_->merge_indptr_offset);
    partial_values = reinterpret_cast<Bf16*>(partials_.get() + plan_->v_offset);
    partial_sums = reinterpret_cast<float*>(partials_.get() + plan_->s_offset);
  }
  const auto launch = shape_.head_dim == 64 ? launcher<64>(plan_->cta_tile_q) : launcher<128>(plan_->cta_tile_q);
  check(launch(params, partial_values, partial_sums, /*enable_pdl=*/false, stream_), "launch attention");
}

}  // namespace dyn::gpu
