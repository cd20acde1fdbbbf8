#include "daemon/text/helper_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdint>

#include "daemon/base/error.h"

namespace dyn {
namespace {

constexpr int kLifelineFd = 3;
constexpr uint32_t kMaxFrameBytes = 256 << 20;

// Returns 0 if the program cannot be run.
pid_t spawn(std::vector<std::string>& command, const Fd& socket, const Fd& lifeline) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, lifeline.get(), kLifelineFd);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);  // It might quote a prompt.
  posix_spawn_file_actions_addclosefrom_np(&actions, kLifelineFd + 1);
  posix_spawn_file_actions_addchdir_np(&actions, "/");  // Python imports from its working directory.

  // In a group of its own it is spared the terminal's Ctrl-C, and can be killed with whatever it has started.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? pid : 0;
}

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
  const Fd its_socket(ends[1]);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("make a pipe");
  lifeline_ = Fd(ends[1]);
  pid_ = spawn(command, its_socket, Fd(ends[0]));
  if (pid_ == 0) throw Fault::kDied;
}

HelperProcess::~HelperProcess() {
  kill(-pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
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
