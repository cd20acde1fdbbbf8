// dynd's listening socket, and its name in the file system.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "daemon/base/fd.h"

namespace dyn {

class SocketFile {
 public:
  // Listens at `path`, for this user alone. Creates its folder and replaces a socket that nothing listens on; any other
  // file there is an Error. Call it before there are threads: it changes the umask for a moment.
  explicit SocketFile(std::filesystem::path path);
  SocketFile(const SocketFile&) = delete;
  // Removes the name, unless it has become another's.
  ~SocketFile();

  int fd() const { return socket_.get(); }

 private:
  std::filesystem::path path_;
  Fd socket_;
  ino_t inode_ = 0;
};

}  // namespace dyn
