// The frequencies of rotary position embeddings, from a model's configuration.
#pragma once

#include <cstdint>
#include <vector>

namespace dyn {

class Fields;

// One for each pair of a head's dimensions. Reads the keys of transformers 4 and 5, and refuses an unknown type.
//
// Each operation rounds to float32 where transformers' does: an angle is a position times a frequency, so far into a
// context a more exact frequency would be a different one from that with which the model was trained.
std::vector<float> read_rope_frequencies(const Fields& config, uint32_t head_dim, uint32_t context_tokens);

}  // namespace dyn
