// The JSON that answers DYN_STATUS.
#pragma once

#include <string>
#include <string_view>

#include "daemon/supervisor/supervisor.h"

namespace dyn {

std::string status_json(const Supervisor& supervisor, std::string_view event_loop, size_t connections);

}  // namespace dyn
