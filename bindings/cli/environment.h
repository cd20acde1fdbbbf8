// Environment variables. One that is empty counts as not set.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>

namespace dyn::cli {

// The first of these that is set.
inline std::optional<std::string> environment(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

}  // namespace dyn::cli
