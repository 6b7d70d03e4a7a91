// The limit on which ops of constants are computed while a graph is built.
#pragma once

#include <cstdint>

namespace mg {

// A folded result may be this large even if its inputs are smaller.
constexpr int64_t kAlwaysFolded = 64;

}  // namespace mg
