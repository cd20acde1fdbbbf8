#include "daemon/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/error.h"

namespace dyn {

OpenFile open_file(const std::filesystem::path& path) {
  Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // a FIFO must not hold the open
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0) throw system_error("open " + path.string());
  if (!S_ISREG(status.st_mode)) throw Error("{} is not a regular file", path.string());
  return {std::move(fd), static_cast<size_t>(status.st_size)};
}

std::string read_file(const std::filesystem::path& path, size_t max_bytes) {
  const OpenFile file = open_file(path);
  if (file.bytes > max_bytes) throw Error("{} has {} bytes; the limit is {}", path.string(), file.bytes, max_bytes);
  std::string content(file.bytes, '\0');
  for (size_t done = 0; done < content.size();) {
    const ssize_t got = read(file.fd.get(), &content[done], content.size() - done);
    if (got < 0) throw system_error("read " + path.string());
    if (got == 0) throw Error("{} shrank while it was read", path.string());
    done += static_cast<size_t>(got);
  }
  return content;
}

}  // namespace dyn
