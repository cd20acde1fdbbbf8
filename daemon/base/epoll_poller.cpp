// The Poller for hosts that refuse io_uring.
#include <sys/epoll.h>

#include <array>

#include "daemon/base/error.h"
#include "daemon/base/fd.h"
#include "daemon/base/poller.h"

namespace dyn {
namespace {

class EpollPoller final : public Poller {
 public:
  EpollPoller() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) throw system_error("create an event loop");
  }

  std::string_view name() const override { return "epoll"; }

  void add(int fd, uint64_t key) override {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = key}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw system_error("watch a descriptor");
  }

  void remove(int fd, uint64_t /*key*/) override { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

  void wait(bool block, std::vector<uint64_t>& ready) override {
    std::array<epoll_event, 256> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), block ? -1 : 0);
    if (count < 0 && errno != EINTR) throw system_error("wait for events");
    for (int i = 0; i < count; i++) ready.push_back(uint64_t{events[i].data.u64});
  }

 private:
  Fd epoll_;
};

}  // namespace

std::unique_ptr<Poller> make_epoll_poller() { return std::make_unique<EpollPoller>(); }

}  // namespace dyn
