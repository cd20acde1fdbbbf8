#include "daemon/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace dyn {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance("dynd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return instance;
}

}  // namespace

void log_info(std::string_view line) { logger().log(spdlog::level::info, line); }
void log_warning(std::string_view line) { logger().log(spdlog::level::warn, line); }

}  // namespace dyn
