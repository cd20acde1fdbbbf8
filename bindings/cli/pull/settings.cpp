#include "bindings/cli/pull/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "bindings/cli/environment.h"
#include "bindings/cli/fail.h"
#include "bindings/cli/file.h"
#include "bindings/cli/http.h"

namespace dyn::cli {
namespace {

namespace fs = std::filesystem;

constexpr long kStallTimeoutS = 60;

fs::path home() {
  if (const auto folder = environment({"HOME"})) return *folder;
  if (const passwd* user = ::getpwuid(::getuid())) return user->pw_dir;
  fail("this user has no home folder for the cache: set HF_HOME");
}

std::optional<fs::path> path_from(std::initializer_list<const char*> names) {
  const auto path = environment(names);
  if (path && path->starts_with("~/")) return home() / path->substr(2);
  return path;
}

fs::path hf_home() {
  if (const auto folder = path_from({"HF_HOME"})) return *folder;
  const auto cache = path_from({"XDG_CACHE_HOME"});
  return (cache ? *cache : home() / ".cache") / "huggingface";
}

}  // namespace

fs::path hub_cache_folder() {
  const auto folder = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return fs::absolute(folder ? *folder : hf_home() / "hub");
}

std::string hub_endpoint() {
  return without_trailing_slashes(environment({"HF_ENDPOINT"}).value_or("https://huggingface.co"));
}

std::string hub_token() {
  if (const auto token = environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return boost::trim_copy(*token);
  const auto chosen = path_from({"HF_TOKEN_PATH"});
  const fs::path file = chosen ? *chosen : hf_home() / "token";
  return fs::exists(file) ? boost::trim_copy(std::string(without_bom(read_file(file)))) : "";
}

bool hub_offline() {
  const std::string value = boost::to_lower_copy(environment({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

long hub_stall_timeout_s() {
  const long seconds = std::atol(environment({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("").c_str());
  return seconds > 0 ? seconds : kStallTimeoutS;
}

}  // namespace dyn::cli
