// What a peer's bytes can cost it: one request, or its connection.
#pragma once

#include "daemon/base/error.h"
#include "dyn.h"

namespace dyn {

// Ends one request with a status of its own. A plain Error ends one with DYN_INVALID.
class Refusal : public Error {
 public:
  template <typename... Args>
  Refusal(dyn_status status, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), status_(status) {}

  dyn_status status() const { return status_; }

 private:
  dyn_status status_;
};

inline dyn_status status_of(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->status();
  return dynamic_cast<const Error*>(&error) ? DYN_INVALID : DYN_FAILED;
}

// Bytes that our library could not have written. They end the connection.
class BrokenPeer : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dyn
