// A client's request, copied into private memory and checked as far as is possible without knowing the model.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/connection/wire.h"

namespace dyn {

constexpr uint32_t kMaxMessages = 65536;
constexpr uint32_t kMaxStopTokens = 1024;
constexpr size_t kMaxNameBytes = 1024;  // Of a model's name or a tenant's label.

struct ChatTurn {
  std::string role;
  std::string content;
  std::string extra_json;
};

// A prompt that is not tokens yet.
using TextPrompt = std::variant<std::string, std::vector<ChatTurn>>;

// What a request, or a model's defaults, may leave unset.
struct Sampling {
  std::optional<int32_t> max_tokens;
  std::optional<int32_t> top_k;
  std::optional<float> temperature;
  std::optional<float> top_p;

  // Throws an Error that names a value that is out of range.
  void check() const;
};

struct ClientRequest {
  uint32_t op = DYN_GENERATE;
  uid_t uid = 0;
  std::string tenant;
  std::optional<std::string> model;

  std::vector<int32_t> tokens;
  std::shared_ptr<const TextPrompt> text;  // In place of `tokens`, if not null.

  uint32_t flags = 0;
  int32_t priority = 0;
  Sampling sampling;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  std::vector<int32_t> stop_tokens;
};

// Reads the parts that follow `head`. Throws an Error for a bad request, and BrokenPeer for a malformed message.
ClientRequest read_request(const dyn_wire_request& head, MessageReader& message, uid_t uid);

}  // namespace dyn
