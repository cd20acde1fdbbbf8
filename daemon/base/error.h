// The two ways in which daemon code fails: bad input from outside, and a broken invariant of our own.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

namespace dyn {

// Bad input: a request, a file or a setting. The message is one line for the user, naming the value and the limit.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// "cannot <action>: <errno in words>"
inline Error system_error(std::string_view action, int number = errno) {
  return Error("cannot {}: {}", action, std::generic_category().message(number));
}

// Stops the process, in every build type. A client's bytes must never decide `holds`.
inline void invariant(bool holds, const char* what) {
  if (holds) [[likely]] {
    return;
  }
  std::fprintf(stderr, "dynd: broken invariant: %s\n", what);
  std::abort();
}

}  // namespace dyn
