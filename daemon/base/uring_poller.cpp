// The Poller on io_uring. A look that does not block costs no system call, so a busy loop makes almost none.
#include <liburing.h>
#include <poll.h>

#include <unordered_map>

#include "daemon/base/error.h"
#include "daemon/base/poller.h"

namespace dyn {
namespace {

constexpr unsigned kSubmissions = 256;
constexpr unsigned kCompletions = 16384;  // Room for every connection to be ready and removed at once.
constexpr uint64_t kNoKey = 0;

// Each poll fires once and is then asked for again. A multishot poll would report only edges.
class UringPoller final : public Poller {
 public:
  explicit UringPoller(const io_uring& ring) : ring_(ring) {}
  UringPoller(const UringPoller&) = delete;
  ~UringPoller() override { io_uring_queue_exit(&ring_); }

  std::string_view name() const override { return "io_uring"; }

  void add(int fd, uint64_t key) override {
    fds_.emplace(key, fd);
    unarmed_.push_back(key);
  }

  // A pending poll keeps its file open, which would hide a close from the peer, so the removal goes at once.
  void remove(int /*fd*/, uint64_t key) override {
    fds_.erase(key);
    io_uring_sqe* entry = next_entry();
    io_uring_prep_poll_remove(entry, key);
    io_uring_sqe_set_data64(entry, kNoKey);
    io_uring_submit(&ring_);
  }

  void wait(bool block, std::vector<uint64_t>& ready) override {
    for (const uint64_t key : unarmed_) arm(key);
    unarmed_.clear();
    const int result = io_uring_submit_and_wait(&ring_, block ? 1 : 0);
    if (result < 0 && result != -EINTR && result != -EBUSY) throw system_error("wait for events", -result);

    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; io_uring_cqe_seen(&ring_, done)) {
      const uint64_t key = io_uring_cqe_get_data64(done);
      if (!fds_.contains(key)) continue;
      if (done->res > 0) ready.push_back(key);
      unarmed_.push_back(key);
    }
  }

 private:
  void arm(uint64_t key) {
    const auto found = fds_.find(key);
    if (found == fds_.end()) return;
    io_uring_sqe* entry = next_entry();
    io_uring_prep_poll_add(entry, found->second, POLLIN);
    io_uring_sqe_set_data64(entry, key);
  }

  io_uring_sqe* next_entry() {
    if (io_uring_sq_space_left(&ring_) == 0) io_uring_submit(&ring_);
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    invariant(entry != nullptr, "io_uring takes what is submitted");
    return entry;
  }

  io_uring ring_;
  std::unordered_map<uint64_t, int> fds_;
  std::vector<uint64_t> unarmed_;
};

}  // namespace

std::unique_ptr<Poller> try_uring_poller() {
  // From Linux 5.19 a completion can leave a flag for the next look, where it used to interrupt the running loop.
  for (const unsigned cooperative : {IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG, 0U}) {
    io_uring ring{};
    io_uring_params parameters{.cq_entries = kCompletions, .flags = IORING_SETUP_CQSIZE | cooperative};
    if (io_uring_queue_init_params(kSubmissions, &ring, &parameters) == 0) return std::make_unique<UringPoller>(ring);
  }
  return nullptr;
}

}  // namespace dyn
