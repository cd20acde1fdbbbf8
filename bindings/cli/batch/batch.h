// `dyn batch` and `dyn tokenize`: JSON Lines in, and one line out for each, in input order.
#pragma once

#include <cstdint>
#include <string>

namespace dyn::cli {

// `op` is DYN_GENERATE or DYN_TOKENIZE. A line that fails gets an error line; only losing dynd or a file fails the run.
void run_batch(const std::string& socket, const std::string& path, uint32_t op);

}  // namespace dyn::cli
