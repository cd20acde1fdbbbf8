#include "daemon/text/helper_process.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>

#include "daemon/base/error.h"

namespace dyn {
namespace {

constexpr uint32_t kMaxFrameBytes = 256 << 20;

// Python imports from its working directory, and what it says on standard error might quote a prompt.
constexpr const char* kLauncher = R"(cd / && exec "$@" >&0 2>/dev/null)";

// How many bytes a send or a recv has moved.
size_t moved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && errno == EAGAIN) return 0;
  throw HelperProcess::Fault::kDied;
}

}  // namespace

HelperProcess::HelperProcess(std::vector<std::string> command, const Fd& interrupt) : interrupt_(interrupt) {
  std::array<int, 2> ends;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw system_error("make a socket");
  socket_ = Fd(ends[0]);
  command.insert(command.begin(), {"sh", "-c", kLauncher, "sh"});
  child_.emplace("/bin/sh", command, Fd(ends[1]), STDIN_FILENO);
}

void HelperProcess::send(std::string_view frame, Deadline deadline) {
  const uint32_t length = frame.size();
  write_all(std::string(reinterpret_cast<const char*>(&length), sizeof length).append(frame), deadline);
}

std::string HelperProcess::receive(Deadline deadline) {
  uint32_t length = 0;
  read_all({reinterpret_cast<char*>(&length), sizeof length}, deadline);
  if (length > kMaxFrameBytes) throw Fault::kDied;
  std::string frame(length, '\0');
  read_all(frame, deadline);
  return frame;
}

bool HelperProcess::has_died() const {
  pollfd hang_up{socket_.get(), POLLRDHUP, 0};
  return poll(&hang_up, 1, 0) > 0;
}

void HelperProcess::write_all(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    wait(POLLOUT, deadline);
    bytes.remove_prefix(moved(::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
  }
}

void HelperProcess::read_all(std::span<char> bytes, Deadline deadline) {
  while (!bytes.empty()) {
    wait(POLLIN, deadline);
    bytes = bytes.subspan(moved(recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
  }
}

void HelperProcess::wait(short event, Deadline deadline) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  if (left.count() <= 0) throw Fault::kTimedOut;
  std::array<pollfd, 2> watched = {{{interrupt_.get(), POLLIN, 0}, {socket_.get(), event, 0}}};
  poll(watched.data(), watched.size(),
       static_cast<int>(left.count()));  // After an early return, the caller comes back.
  if (watched[0].revents != 0) throw Fault::kInterrupted;
}

}  // namespace dyn
