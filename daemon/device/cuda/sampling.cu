// A block takes a row. Probabilities are counted in whole units, so that their sums are exact in any order: the
// thresholds of top-k and top-p, found by bisection, and the running sum all agree with the total.
#include "daemon/device/cuda/sampling.h"

#include <cub/block/block_scan.cuh>

#include "daemon/device/cuda/block.cuh"

namespace dyn::gpu {
namespace {

constexpr int kThreads = 1024;
constexpr float kUnitsOfLikeliest = 0x1p40f;
static_assert(kUnitsOfLikeliest * kMaxVocabulary <= 0x1p63f);

// An integer that is ordered as the logits are, with NaN above all.
__device__ uint32_t rank_of(float logit) {
  if (isnan(logit)) return UINT32_MAX;
  const uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);  // the two zeros tie
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// Every thread of the block calls each function here, and gets the same result.
struct Row {
  const float* logits;
  uint32_t size;

  template <typename Term>
  __device__ auto sum(Term term) const {
    decltype(term(0.f)) total = 0;
#pragma unroll 8
    for (uint32_t token = threadIdx.x; token < size; token += kThreads) total += term(logits[token]);
    return sum_block<kThreads>(total);
  }

  // Of the highest rank, and the lowest id among those.
  __device__ Token likeliest() const {
    const auto greater = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
    uint64_t best = 0;
#pragma unroll 8
    for (uint32_t token = threadIdx.x; token < size; token += kThreads) {
      best = greater(best, uint64_t{rank_of(logits[token])} << 32 | ~token);
    }
    return ~static_cast<uint32_t>(reduce_block<kThreads>(best, greater));
  }

  // The highest rank from which the tokens weigh `wanted` together, which is between 1 and the weight of all.
  template <typename Weight>
  __device__ uint32_t lowest_needed(Weight weight, uint64_t wanted) const {
    uint32_t lowest = 0;
    for (uint32_t bit = 1u << 31; bit != 0; bit >>= 1) {
      const uint32_t trial = lowest | bit;
      if (sum([&](float logit) { return rank_of(logit) >= trial ? weight(logit) : 0; }) >= wanted) lowest = trial;
    }
    return lowest;
  }

  // The first token at which the running sum of the weights exceeds the share `uniform` of their total. Each thread
  // has a run of neighbouring tokens, and the one in whose run that happens goes through it again.
  template <typename Weight>
  __device__ Token pick(Weight weight, double uniform) const {
    using Scan = cub::BlockScan<uint64_t, kThreads>;
    __shared__ typename Scan::TempStorage storage;
    const uint32_t run = ceil_div(size, kThreads), begin = threadIdx.x * run, end = min(begin + run, size);
    uint64_t own = 0, running = 0, total = 0;
    for (uint32_t token = begin; token < end; ++token) own += weight(logits[token]);
    Scan(storage).ExclusiveSum(own, running, total);
    const uint64_t target = min(static_cast<uint64_t>(uniform * total), total - 1);
    uint32_t token = 0;
    if (running <= target && target < running + own) {
      for (token = begin; (running += weight(logits[token])) <= target;) ++token;
    }
    return sum_block<kThreads>(token);
  }
};

__device__ Token draw_at_random(const Row& row, const Draw& draw, float top) {
  uint32_t lowest_kept = 0;
  const auto units = [&](float logit) -> uint64_t {  // rounded up: what is possible stays so
    return rank_of(logit) >= lowest_kept ? __float2ull_ru(expf((logit - top) / draw.temperature) * kUnitsOfLikeliest)
                                         : 0;
  };
  if (draw.top_k != 0 && draw.top_k < row.size) lowest_kept = row.lowest_needed([](float) { return 1u; }, draw.top_k);
  if (draw.top_p < 1) lowest_kept = row.lowest_needed(units, fmax(ceil(double{draw.top_p} * row.sum(units)), 1.0));
  return row.pick(units, draw.uniform);
}

__global__ __launch_bounds__(kThreads) void choose_kernel(const float* logits, uint32_t vocabulary, uint32_t stride,
                                                          const Draw* draws, Choice* choices) {
  const Row row{logits + size_t{blockIdx.x} * stride, vocabulary};
  const Draw draw = draws[blockIdx.x];
  const Token likeliest = row.likeliest();
  const float top = row.logits[likeliest];
  Choice choice{kNoToken, 0};
  if (isfinite(top)) {
    choice.token = draw.given >= 0 ? draw.given : draw.temperature > 0 ? draw_at_random(row, draw, top) : likeliest;
    if (draw.logprob) {
      choice.logprob = row.logits[choice.token] - top - logf(row.sum([&](float logit) { return expf(logit - top); }));
    }
  }
  if (threadIdx.x == 0) choices[blockIdx.x] = choice;
}

}  // namespace

void choose(Launch launch, const float* logits, uint32_t vocabulary, uint32_t stride, const Draw* draws,
            Choice* choices) {
  enqueue(launch.stream, launch.rows, kThreads, choose_kernel, logits, vocabulary, stride, draws, choices);
}

}  // namespace dyn::gpu
