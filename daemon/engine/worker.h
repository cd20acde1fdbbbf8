// The native worker process: one model on one device, behind dyn_worker.h.
#pragma once

#include <cstdint>
#include <filesystem>

#include "daemon/base/fd.h"

namespace dyn {

enum class DeviceKind { kAuto, kCpu, kCuda, kEcho };

// A count of 0 leaves the choice to the device.
struct WorkerSettings {
  std::filesystem::path model_folder;
  DeviceKind device = DeviceKind::kAuto;
  uint32_t threads = 0;
  uint32_t kv_cache_tokens = 0;
  uint32_t max_num_tokens = 0;  // the token budget of a step
  uint32_t block_tokens = 16;
};

// Loads the model and serves dynd until that hangs up. A failure to start goes to dynd, not to the log.
// Returns the process's exit status.
int run_worker(const WorkerSettings& settings, Fd socket);

}  // namespace dyn
