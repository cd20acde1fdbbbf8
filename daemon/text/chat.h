// Chat messages to tokens, by way of the model's chat template.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "daemon/text/tokenizer.h"

namespace dyn {

struct Message {
  std::string_view role;
  std::string_view content;
  std::string_view extra_json;  // Empty, or a JSON object of further fields.
};

class Chat {
 public:
  // Reads and starts nothing until the first chat, so a missing or broken template fails only chat requests.
  Chat(std::filesystem::path folder, Tokenizer tokenizer);
  ~Chat();

  // The prompt for the assistant's next turn. A special token that a message spells stays text. Throws an Error, which
  // costs only this request. It blocks, so call it off the event loop; callers on several threads take turns.
  std::vector<int32_t> encode(std::span<const Message> messages, size_t max_tokens);

  // From any thread, when dynd stops: the call of `encode` that is waiting, and every later one, fails at once.
  void shut_down();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dyn
