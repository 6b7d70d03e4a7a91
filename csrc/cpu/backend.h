// The CPU backend's entry point.
#pragma once

#include "runtime/backend.h"

namespace mg::cpu {

Backend backend();

// Gives the scratch memory that no run is using back to the system.
void release_idle_memory();

}  // namespace mg::cpu
