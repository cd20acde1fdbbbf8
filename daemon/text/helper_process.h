// A child process that exchanges frames (a 32-bit length, then that many bytes) on its standard input and output.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/base/child.h"
#include "daemon/base/fd.h"

namespace dyn {

// It is killed with this object, or with the thread that made it.
class HelperProcess {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  // Why a frame was not sent or received. The process is then of no more use.
  enum class Fault { kDied, kTimedOut, kInterrupted };

  // Looks for the program on the PATH. Every wait ends once `interrupt`, which must outlive this, is readable.
  HelperProcess(std::vector<std::string> command, const Fd& interrupt);

  // These throw a Fault. A program that cannot be run has died.
  void send(std::string_view frame, Deadline deadline);
  std::string receive(Deadline deadline);

  bool has_died() const;

 private:
  void write_all(std::string_view bytes, Deadline deadline);
  void read_all(std::span<char> bytes, Deadline deadline);
  void wait(short event, Deadline deadline) const;

  const Fd& interrupt_;
  Fd socket_;
  std::optional<Child> child_;
};

}  // namespace dyn
