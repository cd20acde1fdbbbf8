// From what --model says to a folder on this host. dynd has no network socket, so `dyn pull` fetches a name.
#pragma once

#include <exception>
#include <filesystem>
#include <string>

#include "daemon/base/event_loop.h"

namespace dyn {

// `dyn pull` has already said why, on the stderr that it shares with dynd.
class PullFailed : public std::exception {};

// Runs the loop during a pull. Throws an Error or PullFailed.
std::filesystem::path find_model_folder(const std::string& model, EventLoop& loop);

}  // namespace dyn
