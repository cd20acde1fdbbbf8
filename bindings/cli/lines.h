// Cuts a file or a pipe into lines, in bounded memory. The caller chooses when to wait for more.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bindings/cli/file.h"

namespace dyn::cli {

constexpr size_t kMaxLineBytes = size_t{16} << 20;

struct Line {
  uint64_t number;        // From 1.
  std::string_view text;  // Without a BOM or a line ending. Valid until the reader's next read().
  bool too_long;          // Then `text` is empty.

  bool blank() const { return !too_long && text.find_first_not_of(" \t\r") == std::string_view::npos; }
  std::string_view checked_text() const;  // Fails if the line is too long.
};

class LineReader {
 public:
  explicit LineReader(const std::string& path);  // "-" is standard input.

  // The next whole line of what has been read.
  std::optional<Line> take();
  // Waits until read() would not block. False on a timeout or a signal; -1 is no timeout.
  bool wait(int timeout_ms) const;
  void read();

  bool done() const { return ended_ && start_ == buffer_.size(); }
  int fd() const { return file_.fd(); }

 private:
  File file_;
  std::string buffer_;
  size_t start_ = 0;    // Where the next line starts.
  size_t scanned_ = 0;  // No line ends between `start_` and here.
  uint64_t number_ = 0;
  bool overflowed_ = false;  // The next line's beginning has been dropped.
  bool ended_ = false;
};

}  // namespace dyn::cli
