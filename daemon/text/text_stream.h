// One request's output as text: tokens go in one at a time, and out come whole characters up to the first stop string.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "daemon/text/tokenizer.h"
#include "daemon/text/utf8.h"

namespace dyn {

constexpr size_t kMaxStops = 256;
constexpr size_t kMaxStopBytes = 16384;  // Of a request's stop strings together.

class StopMatcher;

// Without stop strings it allocates nothing.
class TextStream {
 public:
  // Copies the stops; the tokenizer must outlive the stream. Throws an Error for a stop string that is empty, not UTF-8
  // or past the limits.
  explicit TextStream(const Tokenizer& tokenizer, std::span<const std::string_view> stops = {});
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  // Appends to `text` what this token releases. Special tokens give nothing, and invalid bytes give U+FFFD. Returns
  // whether a stop string has ended the output; after that, nothing more is released.
  bool push(int32_t token, std::string& text);

  // The output has ended for another reason: appends what was held back. That too may turn out to hold a stop string.
  bool finish(std::string& text);

  // The stop string that ended the output, or empty.
  std::string_view stop() const;

 private:
  const Tokenizer* tokenizer_;
  Utf8Repair repair_;
  std::unique_ptr<StopMatcher> stops_;  // Null if there are none.
};

}  // namespace dyn
