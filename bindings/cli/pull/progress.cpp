#include "bindings/cli/pull/progress.h"

#include <unistd.h>

#include <cstdio>

namespace dyn::cli {
namespace {

constexpr std::chrono::milliseconds kTerminalPeriod{100};
constexpr std::chrono::milliseconds kLogPeriod{10'000};

}  // namespace

Progress::Progress(std::string name, uint64_t total_bytes)
    : name_(std::move(name)), total_bytes_(total_bytes), terminal_(::isatty(STDERR_FILENO) != 0) {
  if (!terminal_) due_ = std::chrono::steady_clock::now() + kLogPeriod;
}

Progress::~Progress() {
  if (terminal_ && shown_) std::fputc('\n', stderr);
}

void Progress::update(uint64_t bytes) {
  const auto now = std::chrono::steady_clock::now();
  if (now < due_ && bytes < total_bytes_) return;
  due_ = now + (terminal_ ? kTerminalPeriod : kLogPeriod);
  shown_ = true;
  const bool large = total_bytes_ >= 1'000'000;
  std::fprintf(stderr, "%s%s: %3d%% of %.1f %s%s", terminal_ ? "\r" : "", name_.c_str(),
               static_cast<int>(100.0 * bytes / total_bytes_), total_bytes_ / (large ? 1e6 : 1e3), large ? "MB" : "kB",
               terminal_ ? "" : "\n");
}

}  // namespace dyn::cli
