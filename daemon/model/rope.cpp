#include "daemon/model/rope.h"

#include <cmath>
#include <numbers>
#include <span>

#include "daemon/model/fields.h"

namespace dyn {
namespace {

constexpr double kDefaultTheta = 10000;

std::vector<float> plain_frequencies(double theta, uint32_t head_dim) {
  std::vector<float> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * i) / static_cast<float>(head_dim));
  }
  return frequencies;
}

void scale_linear(const Fields& rope, std::span<float> frequencies) {
  const auto factor = static_cast<float>(rope.positive("factor"));
  for (float& frequency : frequencies) frequency /= factor;
}

// Slows the waves that are long against the context of pre-training, keeps the short ones, and blends between.
void scale_llama3(const Fields& rope, double trained_context, std::span<float> frequencies) {
  const auto factor = static_cast<float>(rope.positive("factor"));
  const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
  if (high < low) rope.refuse("high_freq_factor", "at least low_freq_factor");
  for (float& frequency : frequencies) {
    // PyTorch divides a number by a tensor by way of the reciprocal.
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    if (wavelength >= static_cast<float>(trained_context / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(trained_context / high)) {
      const float turns = 1 / wavelength * static_cast<float>(trained_context);
      const float kept = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

}  // namespace

std::vector<float> read_rope_frequencies(const Fields& config, uint32_t head_dim, uint32_t context_tokens) {
  const Json* scaling = config.find("rope_scaling");
  const Fields rope = config.object(scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters");
  for (const Fields* fields : {&config, &rope}) {
    const Json* share = fields->find("partial_rotary_factor");
    if (share != nullptr && *share != 1) fields->refuse("partial_rotary_factor", "1");
  }
  if (rope.find("full_attention") != nullptr) rope.refuse("full_attention", "absent: all layers have one RoPE");

  const double theta = (rope.find("rope_theta") != nullptr ? rope : config).positive("rope_theta", kDefaultTheta);
  std::vector<float> frequencies = plain_frequencies(theta, head_dim);
  const char* type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "linear") {
    scale_linear(rope, frequencies);
  } else if (type == "llama3") {
    const char* key = "original_max_position_embeddings";
    scale_llama3(rope, (config.find(key) != nullptr ? config : rope).positive(key, context_tokens), frequencies);
  } else if (type != "default") {
    rope.refuse(type_key, "a supported RoPE type: default, linear or llama3");
  }
  return frequencies;
}

}  // namespace dyn
