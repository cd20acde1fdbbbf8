// Which of the CPU kernels' instruction sets a device uses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dyn {

// Those that this machine can run, best first.
std::vector<std::string> instruction_sets();

// Holds for devices made afterwards, which otherwise take $DYN_INSTRUCTION_SET or the best.
void use_instruction_set(std::string_view name);

}  // namespace dyn
