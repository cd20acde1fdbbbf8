// The HF_* variables and the token file, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <string>

namespace dyn::cli {

std::filesystem::path hub_cache_folder();
std::string hub_endpoint();
std::string hub_token();  // Empty if there is none.
bool hub_offline();
long hub_stall_timeout_s();

}  // namespace dyn::cli
