#include "daemon/supervisor/model_folder.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "daemon/base/child.h"
#include "daemon/base/error.h"

namespace dyn {
namespace {

namespace fs = std::filesystem;

bool is_name_part(std::string_view part) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_' || c == '.'; };
  return !part.empty() && part.front() != '.' && part.front() != '-' && std::ranges::all_of(part, allowed);
}

bool is_hub_name(std::string_view model) {
  const size_t slash = model.find('/');
  return slash != std::string_view::npos && is_name_part(model.substr(0, slash)) &&
         is_name_part(model.substr(slash + 1));
}

fs::path pull(const std::string& name, EventLoop& loop) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("create a pipe");
  const Fd output(ends[0]);
  const fs::path program = fs::read_symlink("/proc/self/exe").replace_filename("dyn");
  Child child(program, {"dyn", "pull", name}, Fd(ends[1]), STDOUT_FILENO);

  std::string folder;
  bool ended = false;
  const EventLoop::Watch watch(loop, output.get(), [&] {
    std::array<char, 4096> chunk;
    const ssize_t bytes = read(output.get(), chunk.data(), chunk.size());
    ended = bytes <= 0;
    if (!ended) folder.append(chunk.data(), bytes);
  });
  loop.run_until([&] { return ended; });

  const int status = child.wait();
  if (status == 0) return folder.substr(0, folder.find('\n'));
  if (WIFEXITED(status) && WEXITSTATUS(status) != kCannotRun) throw PullFailed();
  throw Error("cannot pull {}: {} {}", name, program.string(),
              WIFEXITED(status) ? "could not be run" : describe_exit(status));
}

}  // namespace

fs::path find_model_folder(const std::string& model, EventLoop& loop) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return model;
  if (fs::exists(status)) throw Error("--model {} is a file; it must be a Hugging Face model's folder", model);
  if (is_hub_name(model)) return pull(model, loop);
  throw Error("cannot open the model's folder {}: {}", model, error.message());
}

}  // namespace dyn
