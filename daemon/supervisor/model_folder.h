// From what --model says to a folder on this host. dynd has no network socket, so `dyn pull` fetches a name.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "daemon/base/event_loop.h"

namespace dyn {

// `dyn pull` has already said why, on the stderr that it shares with dynd.
class PullFailed : public std::exception {};

// Throws an Error or PullFailed. Returns nothing if `stopping` came true during a pull.
std::optional<std::filesystem::path> find_model_folder(const std::string& model, EventLoop& loop,
                                                       const std::function<bool()>& stopping);

}  // namespace dyn
