// dynd's command line, as one checked value.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "daemon/engine/worker.h"

namespace dyn {

struct Config {
  std::string model;  // A folder or ORG/NAME, as it was given.
  std::filesystem::path socket;
  WorkerSettings worker;   // Its folder is `model`, until a name has been pulled.
  bool is_worker = false;  // This process is a worker that dynd started.
};

// Throws an Error that names the flag. Returns nothing if it has printed the help or the version instead.
std::optional<Config> parse_config(int argc, const char* const* argv);

// The command line from which parse_config gives a worker these settings.
std::vector<std::string> worker_arguments(const WorkerSettings& settings);

// Where a worker finds its socket to dynd.
constexpr int kWorkerSocketFd = 3;

}  // namespace dyn
