// Asking the kernel which descriptors are readable, through io_uring or through epoll.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace dyn {

// A descriptor is reported for as long as it is readable or hung up.
class Poller {
 public:
  virtual ~Poller() = default;

  virtual std::string_view name() const = 0;
  // A key is above 0 and is never used twice. Remove a descriptor before closing it.
  virtual void add(int fd, uint64_t key) = 0;
  virtual void remove(int fd, uint64_t key) = 0;
  // Appends the keys that are ready. Even with `block` there may be none.
  virtual void wait(bool block, std::vector<uint64_t>& ready) = 0;
};

// Null where the kernel refuses io_uring, as under Docker's default profile and gVisor.
std::unique_ptr<Poller> try_uring_poller();
std::unique_ptr<Poller> make_epoll_poller();

}  // namespace dyn
