// A child process that exchanges frames (a 32-bit length, then that many bytes) on its standard input and output.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/base/fd.h"

namespace dyn {

// Its only other descriptor, 3, is a pipe that hangs up when we die. PR_SET_PDEATHSIG would instead tie it to the
// thread that started it.
class HelperProcess {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  // Why a frame was not sent or received. The process is then of no more use.
  enum class Fault { kDied, kTimedOut, kInterrupted };

  // Looks for the program on the PATH. Every wait ends once `interrupt`, which must outlive this, is readable.
  // This and the calls below throw a Fault.
  HelperProcess(std::vector<std::string> command, const Fd& interrupt);
  HelperProcess(const HelperProcess&) = delete;
  // Kills it, and waits for it.
  ~HelperProcess();

  void send(std::string_view frame, Deadline deadline);
  std::string receive(Deadline deadline);
  bool has_died() const;

 private:
  void write_all(std::string_view bytes, Deadline deadline);
  void read_all(std::span<char> bytes, Deadline deadline);
  void wait(short event, Deadline deadline) const;

  const Fd& interrupt_;
  Fd socket_;
  Fd lifeline_;
  pid_t pid_ = 0;
};

}  // namespace dyn
