// Memory behind a memfd, addressed by offset, which takes huge pages from its start as it is used.
#pragma once

#include <cstddef>
#include <span>

#include "daemon/base/fd.h"
#include "daemon/device/cpu/thread_pool.h"

namespace dyn {

class Arena {
 public:
  // It starts as zeros, and takes no memory.
  Arena(const char* name, size_t bytes);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(start_ + offset);
  }

  // Call it before the first write below `end`.
  void use(size_t end, ThreadPool& threads);

  // Takes a few more pages, unless it has all those below `end`. Returns whether it took any.
  bool grow_towards(size_t end, ThreadPool& threads);

  // Uses the next `bytes`, from a cache line's start, and returns their offset.
  size_t append(size_t bytes, ThreadPool& threads);

 private:
  size_t bytes_;
  Fd fd_;
  std::span<std::byte> addresses_;  // a huge page more than `bytes_`, so that `start_` can be aligned
  std::byte* start_;
  size_t used_ = 0, appended_ = 0;
};

}  // namespace dyn
