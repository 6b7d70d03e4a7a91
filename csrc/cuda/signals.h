// Keeps NVRTC away from the process's signal handlers.
//
// While it parses, NVRTC has SIGINT and SIGTERM end the process. It then puts the old handlers back
// with SA_RESTART, after which Ctrl-C interrupts none of Python's blocking calls. It has no option
// against either, and a signal mask cannot help, since handlers belong to the whole process.
#pragma once

#include "cuda/library.h"

namespace mg::cuda {

// Sends the library's calls of signal() through us. They still have their effect outside the scope
// below, so other users of the library see no change.
void intercept_signal_calls(const Library& library);

// For its lifetime, such calls on this thread change nothing.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  ~KeptSignalHandlers();
};

}  // namespace mg::cuda
