// How a command fails: it throws one line for the user, which main prints.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string_view>
#include <system_error>

namespace dyn::cli {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// Fails with errno in words.
[[noreturn]] inline void fail_to(std::string_view action, std::string_view object) {
  const int number = errno;
  throw std::system_error(number, std::generic_category(), fmt::format("cannot {} {}", action, object));
}

}  // namespace dyn::cli
