#include "daemon/config/config.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>

#include "capi/protocol.h"
#include "daemon/base/error.h"

namespace dyn {
namespace {

constexpr std::array<std::string_view, 4> kDeviceNames = {"auto", "cpu", "cuda", "echo"};  // In DeviceKind's order.

struct Count {
  const char* flag;
  uint32_t WorkerSettings::*setting;
  uint32_t most;
  const char* help;
};

constexpr std::array<Count, 4> kCounts = {{
    {"--threads", &WorkerSettings::threads, 1024, "Threads of a CPU worker (default: the cores that it may use)"},
    {"--kv-cache-tokens", &WorkerSettings::kv_cache_tokens, 1 << 30,
     "Tokens in the KV pool (default: from the free memory)"},
    {"--max-num-tokens", &WorkerSettings::max_num_tokens, 1 << 20, "Tokens in one step (default: by the device)"},
    {"--block-size", &WorkerSettings::block_tokens, 256, "Tokens in a KV block, a multiple of 16 (default: 16)"},
}};

uint32_t parse_count(const Count& count, std::string_view text) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 1 || value > count.most) {
    throw Error("{} is `{}`; it must be a whole number from 1 to {}", count.flag, text, count.most);
  }
  return value;
}

DeviceKind parse_device(const std::string& name) {
  const auto* found = std::find(kDeviceNames.begin(), kDeviceNames.end(), name);
  if (found == kDeviceNames.end()) throw Error("--device is `{}`; it must be auto, cpu, cuda or echo", name);
  return static_cast<DeviceKind>(found - kDeviceNames.begin());
}

void check_workers(const std::string& count) {
  if (count != "1") throw Error("--workers is `{}`; this dynd runs exactly 1 worker", count);
}

// The first place in which a client looks.
std::string default_socket() {
  if (const char* socket = std::getenv("DYN_SOCKET"); socket && *socket) return socket;
  if (const char* folder = std::getenv("XDG_RUNTIME_DIR"); folder && *folder) {
    return std::string(folder) + DYN_USER_SOCKET;
  }
  return DYN_SYSTEM_SOCKET;
}

}  // namespace

std::optional<Config> parse_config(int argc, const char* const* argv) {
  Config config{.socket = default_socket()};
  CLI::App app("Serves a language model to this host's programs, through shared memory.", "dynd");
  const auto add = [&](const char* flag, const char* type, const std::string& help, auto take) {
    app.add_option_function<std::string>(flag, take, help)->type_name(type);
  };
  app.set_version_flag("--version", "dynd " DYN_RELEASE);
  add("--model", "DIR|ORG/NAME", "A Hugging Face model: a folder, or a name to pull (required)",
      [&](const std::string& model) { config.worker.model_folder = config.model = model; });
  add("--socket", "PATH", "Where to listen (default: " + config.socket.string() + ")",
      [&](const std::string& path) { config.socket = path; });
  add("--device", "auto|cpu|cuda|echo", "Where the model runs (default: auto, a GPU if there is one)",
      [&](const std::string& name) { config.worker.device = parse_device(name); });
  add("--workers", "N", "Worker processes: 1", check_workers);
  for (const Count& count : kCounts) {
    add(count.flag, "N", count.help,
        [&](const std::string& text) { config.worker.*count.setting = parse_count(count, text); });
  }
  const CLI::App* worker = app.add_subcommand("worker")->group("")->fallthrough();

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error("{} (see dynd --help)", error.what());
  }
  if (config.model.empty()) throw Error("--model is required: a folder, or a Hugging Face name such as ORG/NAME");
  if (config.socket.empty()) throw Error("--socket is empty; it must be a path");
  config.is_worker = worker->parsed();
  return config;
}

std::vector<std::string> worker_arguments(const WorkerSettings& settings) {
  std::vector<std::string> arguments = {
      "dynd", "worker", "--model=" + settings.model_folder.string(),
      fmt::format("--device={}", kDeviceNames.at(static_cast<size_t>(settings.device)))};
  for (const Count& count : kCounts) {
    if (settings.*count.setting != 0) arguments.push_back(fmt::format("{}={}", count.flag, settings.*count.setting));
  }
  return arguments;
}

}  // namespace dyn
