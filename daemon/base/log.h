// dynd's log, on stderr. It never holds a prompt or an output.
#pragma once

#include <string_view>

namespace dyn {

void log_info(std::string_view line);
void log_warning(std::string_view line);

}  // namespace dyn
