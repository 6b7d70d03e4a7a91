// Takes a program to Apple's devices: what stands in the way, and the graph of a package.
#pragma once

#include "passes/program.h"

namespace mg::metal {

// What would stop the program on macOS 14, a sentence each. `arguments` has an entry for each
// parameter; if one is not concrete, only the obstacles that no shape affects are found.
std::vector<std::string> obstacles(const Program& program, const std::vector<Argument>& arguments);

// The program as one MPSGraph can hold it. Its parameters are the feeds and then the assigned
// variables, in the order of their results; other variables are frozen. `arguments` has the types
// of the feeds and then the values of the variables. Raises for what a package cannot hold.
Lowered lower_for_package(const Program& program, const std::vector<Argument>& arguments);

}  // namespace mg::metal
