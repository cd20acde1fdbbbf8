// Tokenizing and rendering chats, off the event loop.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "daemon/base/background.h"
#include "daemon/connection/request.h"
#include "daemon/text/chat.h"
#include "daemon/text/tokenizer.h"

namespace dyn {

// Short texts, long texts and chats each have a thread, so that neither a huge prompt nor a slow template holds up a
// small request.
class TextWork {
 public:
  struct Result {
    std::vector<int32_t> tokens;
    dyn_status status = DYN_OK;
    std::string error;
  };

  TextWork(EventLoop& loop, const std::filesystem::path& folder, Tokenizer tokenizer);
  ~TextWork() { chat_->shut_down(); }

  const Tokenizer& tokenizer() const { return tokenizer_; }

  // Calls `done` on the loop. A prompt that has been dropped by the time of its turn is not worked on.
  void encode(const std::shared_ptr<const TextPrompt>& prompt, size_t max_tokens, std::function<void(Result)> done);

 private:
  Tokenizer tokenizer_;
  std::shared_ptr<Chat> chat_;
  Background short_texts_;
  Background long_texts_;
  Background chats_;
};

}  // namespace dyn
