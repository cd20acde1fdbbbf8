// Which names, from a user or a server, may become part of a path in the cache.
#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace dyn::cli {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

// One part of a path, which can neither climb nor hide.
inline bool is_plain_name(std::string_view name) {
  constexpr std::string_view kMarks = "._-+=@";
  const auto plain = [&](unsigned char c) { return std::isalnum(c) != 0 || kMarks.find(c) != std::string_view::npos; };
  return !name.empty() && name.size() <= 200 && name[0] != '.' && std::ranges::all_of(name, plain);
}

// Plain names joined by slashes.
inline bool is_plain_path(std::string_view path) {
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    if (!is_plain_name(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_plain_name(path);
}

inline bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view revision) { return is_hash(revision, kSha1Digits); }

}  // namespace dyn::cli
