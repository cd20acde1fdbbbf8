#include "bindings/cli/lines.h"

#include <fcntl.h>
#include <poll.h>

#include <utility>

#include "bindings/cli/fail.h"

namespace dyn::cli {
namespace {

constexpr size_t kReadBytes = size_t{64} << 10;

}  // namespace

std::string_view Line::checked_text() const {
  if (too_long) fail("the line is longer than the limit of {} bytes", kMaxLineBytes);
  return text;
}

LineReader::LineReader(const std::string& path) : file_(path == "-" ? File::standard_input() : File(path, O_RDONLY)) {}

std::optional<Line> LineReader::take() {
  const size_t end = buffer_.find('\n', scanned_);
  if (end == std::string::npos) {
    scanned_ = buffer_.size();
    return std::nullopt;
  }
  std::string_view text = std::string_view(buffer_).substr(start_, end - start_);
  start_ = scanned_ = end + 1;
  if (std::exchange(overflowed_, false) || text.size() > kMaxLineBytes) return Line{++number_, {}, true};
  if (text.ends_with('\r')) text.remove_suffix(1);
  return Line{++number_, without_bom(text), false};
}

bool LineReader::wait(int timeout_ms) const {
  pollfd input{fd(), POLLIN};
  return ::poll(&input, 1, timeout_ms) > 0;
}

void LineReader::read() {
  if (scanned_ - start_ > kMaxLineBytes) {
    overflowed_ = true;
    start_ = scanned_;
  }
  buffer_.erase(0, start_);
  scanned_ -= std::exchange(start_, 0);

  const size_t kept = buffer_.size();
  buffer_.resize(kept + kReadBytes);
  buffer_.resize(kept + file_.read({buffer_.data() + kept, kReadBytes}));
  ended_ = buffer_.size() == kept;
  if (ended_ && (overflowed_ || kept > 0)) buffer_ += '\n';
}

}  // namespace dyn::cli
