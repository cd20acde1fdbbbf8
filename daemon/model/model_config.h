// A checkpoint's config.json, checked. Whatever would change the result and is not supported is refused by name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "daemon/device/device.h"

namespace dyn {

struct ModelConfig {
  Shape shape;
  uint32_t layers;
  uint32_t context_tokens;
  float norm_epsilon;
  bool tied_embeddings;
  std::vector<float> rope_frequencies;
};

ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace dyn
