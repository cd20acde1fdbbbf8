// Checking UTF-8, and repairing a stream of it.
#pragma once

#include <string_view>

namespace dyn {

// Throws an Error, "<what> is not valid UTF-8 at byte <offset>", unless it is.
void check_utf8(std::string_view text, std::string_view what);

}  // namespace dyn
