// Checking UTF-8, and repairing a stream of it.
#pragma once

#include <string>
#include <string_view>

namespace dyn {

// Throws an Error, "<what> is not valid UTF-8 at byte <offset>", unless it is.
void check_utf8(std::string_view text, std::string_view what);

// Bytes in, whole characters out, the same however the bytes are cut up. Each maximal ill-formed part becomes one
// U+FFFD, as in Python, Rust and browsers.
class Utf8Repair {
 public:
  void push(std::string_view bytes, std::string& text);
  void finish(std::string& text);

 private:
  std::string unfinished_;  // The start of a character.
};

}  // namespace dyn
