// Typed reading of a JSON object in a checkpoint, with errors that name the file and the key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/base/json.h"

namespace dyn {

// A value as it can stand in a one-line message: escaped and short.
std::string quote(const Json& value);

// A null counts as absent. With no fallback, an absent key is an error.
class Fields {
 public:
  // Borrows `object`. `source` names it in errors.
  Fields(const Json& object, std::string source);

  const std::string& source() const { return source_; }
  const Json* find(const char* key) const;

  uint32_t count(const char* key, uint32_t limit, std::optional<uint32_t> fallback = {}) const;  // 1 to `limit`
  double positive(const char* key, std::optional<double> fallback = {}) const;  // a null is not given the fallback
  bool flag(const char* key) const;                                             // false if absent
  std::string text(const char* key, std::string_view fallback) const;
  Fields object(const char* key) const;  // empty if absent

  // Throws "<source>: <key> is <its value>, but must be <expected>".
  [[noreturn]] void refuse(const char* key, std::string_view expected) const;

 private:
  const Json& object_;
  std::string source_;
};

}  // namespace dyn
