// `dyn status`: what dynd and its workers are doing.
#pragma once

#include <string>

namespace dyn::cli {

void print_status(const std::string& socket, bool as_json);

}  // namespace dyn::cli
