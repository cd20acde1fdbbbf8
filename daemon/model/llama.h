// The Llama architecture: which weights it has, and its forward pass, written once for every device.
#pragma once

#include <vector>

#include "daemon/device/device.h"
#include "daemon/model/checkpoint.h"
#include "daemon/model/model_config.h"
#include "daemon/model/weight_loader.h"

namespace dyn {

class Llama {
 public:
  // Checks each weight and adds it to `loader`, which must load them before `forward`, while the arguments still last.
  Llama(const ModelConfig& config, const Checkpoint& checkpoint, WeightLoader& loader);
  Llama(const Llama&) = delete;
  Llama& operator=(const Llama&) = delete;

  // From the tokens of the batch that the device has begun to the logits of its output rows.
  void forward(Device& device) const;

 private:
  struct Layer {
    Norm attention_norm, mlp_norm;
    Matrix qkv, attention_out, gate_up, down;
  };

  void add_embedding_and_head(const ModelConfig& config, const Checkpoint& checkpoint, WeightLoader& loader);

  float attention_scale_;
  bool tied_ = false;
  Matrix embedding_{}, head_{};  // if they are tied, only the first
  Rope rope_{};
  std::vector<Layer> layers_;
  Norm final_norm_{};
};

}  // namespace dyn
