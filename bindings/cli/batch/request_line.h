// An input line of `dyn batch` becomes a request. Types are checked here; what a value may be is for dynd to say.
#pragma once

#include <string_view>

#include "bindings/cli/request.h"

namespace dyn::cli {

// Fails with a message that names the field.
Request parse_request_line(std::string_view line);

}  // namespace dyn::cli
