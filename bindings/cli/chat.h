// `dyn run` and `dyn chat`: answers streamed to a person.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bindings/cli/request.h"

namespace dyn::cli {

struct ChatOptions {
  Request request;  // All but its prompt.
  std::optional<std::string> system;
};

// The prompt is the words, or standard input if there are none. `raw` skips the chat template.
void run_prompt(const std::string& socket, const ChatOptions& options, const std::vector<std::string>& words, bool raw);

// Each line of standard input is a turn.
void run_chat(const std::string& socket, const ChatOptions& options);

}  // namespace dyn::cli
