// Draw's rule and log-probabilities on the device, with no sort.
#pragma once

#include "daemon/device/cuda/kernels.h"

namespace dyn::gpu {

constexpr uint32_t kMaxVocabulary = 1 << 23;

// Enqueues a choice for each row of logits. Rows start `stride` values apart.
void choose(Launch launch, const float* logits, uint32_t vocabulary, uint32_t stride, const Draw* draws,
            Choice* choices);

}  // namespace dyn::gpu
