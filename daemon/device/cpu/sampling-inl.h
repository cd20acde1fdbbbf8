// Choosing a token from a row of logits, by the rule of Draw. Nothing is sorted: top_k and top_p each come down to a
// least logit, which is found by bisection.
#if defined(DYN_SAMPLING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DYN_SAMPLING_INL_H
#undef DYN_SAMPLING_INL_H
#else
#define DYN_SAMPLING_INL_H
#endif

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "daemon/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dyn::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Numbers floats in their order, and back.
inline int32_t flip_negatives(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }
inline int64_t ordinal(float value) { return flip_negatives(std::bit_cast<int32_t>(value)); }
inline float from_ordinal(int64_t number) { return std::bit_cast<float>(flip_negatives(static_cast<int32_t>(number))); }

class Sampler {
 public:
  Sampler(std::span<float> logits, float* weights)
      : logits_(logits.data()), weights_(weights), size_(padded(logits.size())), vocabulary_(logits.size()) {
    std::fill(logits_ + vocabulary_, logits_ + size_, -kInfinity);
  }

  Choice choose(const Draw& draw) {
    if (!find_greatest()) return {kNoToken, 0};
    const Token token = draw.given >= 0 ? draw.given : draw.temperature == 0 ? likeliest() : sample(draw);
    if (!draw.logprob) return {token, 0};
    weigh(1, -kInfinity);
    return {token, static_cast<float>(double{logits_[token]} - greatest_ - std::log(weight_from(-kInfinity)))};
  }

 private:
  // Sums are float32 within a stretch of this many tokens, and float64 between stretches.
  static constexpr uint32_t kStretch = 1024;

  bool find_greatest() {
    Vec top = hn::Set(df, -kInfinity);
    auto broken = hn::MaskFalse(df);
    for (uint32_t at = 0; at < size_; at += kPanel) {
      const Vec first = hn::Load(df, logits_ + at), second = hn::Load(df, logits_ + at + kLanes);
      top = hn::Max(top, hn::Max(first, second));
      broken = hn::Or(broken, hn::IsEitherNaN(first, second));
    }
    greatest_ = hn::ReduceMax(df, top);
    return hn::AllFalse(df, broken) && std::isfinite(greatest_);
  }

  Token likeliest() const {
    for (uint32_t at = 0;; at += kLanes) {
      const intptr_t lane = hn::FindFirstTrue(df, hn::Eq(hn::Load(df, logits_ + at), hn::Set(df, greatest_)));
      if (lane >= 0) return static_cast<Token>(at + lane);
    }
  }

  Token sample(const Draw& draw) {
    float least = std::numeric_limits<float>::lowest();
    if (draw.top_k != 0 && draw.top_k < vocabulary_) {
      std::fill_n(weights_, size_, 1.0f);
      least = least_logit(least, draw.top_k);
    }
    weigh(draw.temperature, least);
    if (draw.top_p < 1) least = least_logit(least, draw.top_p * weight_from(least));

    double left = draw.uniform * weight_from(least);
    uint32_t start = 0;
    for (double weight = 0; start + kStretch < size_ && (weight = stretch_weight(start, least)) <= left;) {
      left -= weight;
      start += kStretch;
    }
    // Rounding can leave a sliver past the last token kept, which is then that token's.
    Token last = -1;
    for (uint32_t token = start; token < vocabulary_ && left >= 0; ++token) {
      if (logits_[token] < least || weights_[token] == 0) continue;
      left -= weights_[token];
      last = static_cast<Token>(token);
    }
    return last >= 0 ? last : likeliest();
  }

  // Sets each weight to its token's probability over the likeliest one's, or to 0 below the logit `least`.
  void weigh(float temperature, float least) {
    const float scale = std::min(std::numbers::log2e_v<float> / temperature, std::numeric_limits<float>::max());
    for (uint32_t at = 0; at < size_; at += kLanes) {
      const Vec logits = hn::Load(df, logits_ + at);
      const Vec weights = exp2(hn::Mul(hn::Sub(logits, hn::Set(df, greatest_)), hn::Set(df, scale)));
      hn::Store(hn::IfThenElseZero(hn::Ge(logits, hn::Set(df, least)), weights), df, weights_ + at);
    }
  }

  // The greatest logit, from `least` up, from which the tokens still weigh `weight`.
  float least_logit(float least, double weight) const {
    int64_t enough = ordinal(least), too_high = ordinal(greatest_) + 1;
    while (enough + 1 < too_high) {
      const int64_t middle = std::midpoint(enough, too_high);
      (weight_from(from_ordinal(middle)) >= weight ? enough : too_high) = middle;
    }
    return from_ordinal(enough);
  }

  double weight_from(float least) const {
    double weight = 0;
    for (uint32_t start = 0; start < size_; start += kStretch) weight += stretch_weight(start, least);
    return weight;
  }

  HWY_INLINE float stretch_weight(uint32_t start, float least) const {
    Vec sums[2] = {hn::Zero(df), hn::Zero(df)};
    for (uint32_t at = start, end = std::min(size_, start + kStretch); at < end;) {
#pragma GCC unroll 2
      for (Vec& sum : sums) {
        const auto kept = hn::Ge(hn::Load(df, logits_ + at), hn::Set(df, least));
        sum = hn::MaskedAddOr(sum, kept, sum, hn::Load(df, weights_ + at));
        at += kLanes;
      }
    }
    return hn::ReduceSum(df, hn::Add(sums[0], sums[1]));
  }

  float* const logits_;
  float* const weights_;
  const uint32_t size_, vocabulary_;
  float greatest_ = 0;
};

inline Choice choose(std::span<float> logits, const Draw& draw, float* scratch) {
  return Sampler(logits, scratch).choose(draw);
}

}  // namespace dyn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
