// Opening and reading files, with errors that name the path.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "daemon/base/fd.h"

namespace dyn {

struct OpenFile {
  Fd fd;
  size_t bytes;
};

// Opens a regular file for reading.
OpenFile open_file(const std::filesystem::path& path);

// All of a regular file, which is refused if it is longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, size_t max_bytes);

}  // namespace dyn
