// A download's progress on standard error: one line redrawn on a terminal, otherwise a line now and then.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace dyn::cli {

class Progress {
 public:
  Progress(std::string name, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(uint64_t bytes);

 private:
  std::string name_;
  uint64_t total_bytes_;
  bool terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace dyn::cli
