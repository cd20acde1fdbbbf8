// Memory descriptors, and shared mappings of any descriptor.
#pragma once

#include <boost/interprocess/mapped_region.hpp>
#include <cstddef>
#include <span>

#include "daemon/base/fd.h"

namespace dyn {

// A memfd that can be sealed. It takes memory only as it is written.
Fd create_memfd(const char* name, size_t bytes);

class Mapping {
 public:
  enum class Access { kRead, kReadWrite };

  Mapping() = default;
  // Maps the first `bytes`, which the file must have. The mapping does not need the descriptor to stay open.
  Mapping(const Fd& fd, size_t bytes, Access access);

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(region_.get_address()), region_.get_size()}; }

 private:
  boost::interprocess::mapped_region region_;
};

}  // namespace dyn
