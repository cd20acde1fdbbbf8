#include "daemon/device/cpu/arena.h"

#include <hwy/base.h>
#include <sys/mman.h>

#include <algorithm>

#include "daemon/base/error.h"
#include "daemon/base/mapping.h"

namespace dyn {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr uint32_t kMaxPagesAhead = 8;
constexpr int kMadviseCollapse = 25;  // since Linux 6.1, and not yet in every libc's headers

}  // namespace

Arena::Arena(const char* name, size_t bytes)
    : bytes_(hwy::RoundUpTo(bytes, kHugePage)), fd_(create_memfd(name, bytes_)) {
  void* reserved = mmap(nullptr, bytes_ + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  start_ = reinterpret_cast<std::byte*>(hwy::RoundUpTo(reinterpret_cast<uintptr_t>(reserved), kHugePage));
  if (reserved == MAP_FAILED ||
      mmap(start_, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd_.get(), 0) == MAP_FAILED) {
    throw system_error(fmt::format("map {} bytes for {}", bytes_, name));
  }
  addresses_ = {static_cast<std::byte*>(reserved), bytes_ + kHugePage};
}

Arena::~Arena() { munmap(addresses_.data(), addresses_.size()); }

// Most hosts ignore MADV_HUGEPAGE on a memfd, but collapse a range that has one small page. Where that fails too, the
// small pages still work.
void Arena::use(size_t end, ThreadPool& threads) {
  if (end <= used_) return;
  invariant(end <= bytes_, "an arena is used past its end");
  // A page for every thread: in a virtual machine each can take milliseconds, which nobody should wait out idle.
  const size_t stride = kHugePage * std::min(threads.threads(), kMaxPagesAhead);
  const size_t bytes = std::min(hwy::RoundUpTo(end - used_, stride), bytes_ - used_);
  threads.run(bytes / kHugePage, [&](uint32_t page) {
    std::byte* address = start_ + used_ + page * kHugePage;
    *address = std::byte{0};
    madvise(address, kHugePage, kMadviseCollapse);
  });
  used_ += bytes;
}

bool Arena::grow_towards(size_t end, ThreadPool& threads) {
  if (used_ >= std::min(end, bytes_)) return false;
  use(used_ + 1, threads);
  return true;
}

size_t Arena::append(size_t bytes, ThreadPool& threads) {
  const size_t offset = hwy::RoundUpTo(appended_, 64);
  if (offset + bytes > bytes_) throw Error("{} more bytes do not fit an arena of {}", bytes, bytes_);
  appended_ = offset + bytes;
  use(appended_, threads);
  return offset;
}

}  // namespace dyn
