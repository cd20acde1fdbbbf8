#include "daemon/connection/socket_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <chrono>
#include <thread>

#include "daemon/base/error.h"

namespace dyn {
namespace {

namespace fs = std::filesystem;

// The kernel closes a killed dynd's socket a moment after the process has gone, when it tears down its io_uring.
constexpr int kLingerMs = 200;
constexpr int kLockWaitMs = 1000;

class PrivateUmask {
 public:
  PrivateUmask() : before_(umask(S_IRWXG | S_IRWXO)) {}
  PrivateUmask(const PrivateUmask&) = delete;
  ~PrivateUmask() { umask(before_); }

 private:
  mode_t before_;
};

Fd create_socket() {
  Fd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) throw system_error("create a socket");
  return fd;
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    throw Error("the socket's path {} has {} bytes; the limit is {}", path, path.size(), sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

// Keeps two dynds that start together from each taking the other's new socket for a stale one. Any user may lock a
// folder such as /tmp, so the wait is bounded.
Fd lock_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Error("cannot create {}: {}; choose another place with --socket", folder.string(), error.message());
  Fd lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int ms = 0; ms < kLockWaitMs && flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ms++) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return lock;
}

bool is_live(const sockaddr_un& address) {
  const Fd probe = create_socket();
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno == EACCES) throw system_error(fmt::format("use the socket {}", address.sun_path));
    return errno != ECONNREFUSED && errno != ENOENT;
  }
  pollfd hang_up{.fd = probe.get(), .events = POLLRDHUP};
  if (poll(&hang_up, 1, kLingerMs) == 0) return true;
  return connect(create_socket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

void remove_stale(const sockaddr_un& address) {
  struct stat status {};
  if (lstat(address.sun_path, &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) throw Error("{} exists and is not a socket", address.sun_path);
  if (is_live(address)) throw Error("{} is in use: is another dynd running?", address.sun_path);
  unlink(address.sun_path);
}

ino_t inode_of(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

SocketFile::SocketFile(fs::path path) : path_(std::move(path)), socket_(create_socket()) {
  const sockaddr_un address = address_of(path_);
  const PrivateUmask private_umask;
  const Fd lock = lock_folder(path_.has_parent_path() ? path_.parent_path() : ".");
  remove_stale(address);
  fchmod(fd(), S_IRUSR | S_IWUSR);  // bind gives the name the socket's own mode
  if (bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 || listen(fd(), SOMAXCONN) != 0) {
    throw system_error("listen on " + path_.string());
  }
  inode_ = inode_of(path_);
}

SocketFile::~SocketFile() {
  if (inode_of(path_) == inode_) unlink(path_.c_str());
}

}  // namespace dyn
