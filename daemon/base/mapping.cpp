#include "daemon/base/mapping.h"

#include <sys/mman.h>

#include "daemon/base/error.h"

namespace dyn {
namespace {

namespace ipc = boost::interprocess;

struct Mappable {
  int fd;
  ipc::mapping_handle_t get_mapping_handle() const { return ipc::ipcdetail::mapping_handle_from_file_handle(fd); }
};

}  // namespace

Fd create_memfd(const char* name, size_t bytes) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0) {
    throw system_error(fmt::format("create {} bytes of shared memory", bytes));
  }
  return fd;
}

Mapping::Mapping(const Fd& fd, size_t bytes, Access access) try
    : region_(Mappable{fd.get()}, access == Access::kRead ? ipc::read_only : ipc::read_write, 0, bytes) {
} catch (const ipc::interprocess_exception& error) {
  throw Error("cannot map {} bytes: {}", bytes, error.what());
}

}  // namespace dyn
