// Tries again after a passing failure, with growing pauses.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "bindings/cli/pull/hub.h"

namespace dyn::cli {

constexpr int kMaxTries = 5;
constexpr std::chrono::milliseconds kFirstPause{100};
constexpr std::chrono::seconds kMaxPause{60};

// The count starts again after a try that `advanced`, so a long download survives any number of breaks.
auto retry(const auto& attempt, const auto& advanced) {
  for (int tries = 1;; tries++) {
    try {
      return attempt();
    } catch (const PassingFailure& failure) {
      if (advanced()) tries = 0;
      if (tries == kMaxTries) throw;
      std::this_thread::sleep_for(
          std::max<std::chrono::milliseconds>(kFirstPause * (1 << tries), std::min(failure.retry_after, kMaxPause)));
    }
  }
}

auto retry(const auto& attempt) {
  return retry(attempt, [] { return false; });
}

}  // namespace dyn::cli
