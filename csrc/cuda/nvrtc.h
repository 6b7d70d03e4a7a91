// NVRTC's functions. Only the program in helper/ compiles with them.
#pragma once

#include "cuda/library.h"

namespace mg::cuda {

using NvrtcProgram = struct ProgramObject*;
constexpr int kCompilationFailed = 6;  // NVRTC_ERROR_COMPILATION

[[noreturn]] inline void raise_nvrtc_error(const char* function, int status) {
  fail(ErrorKind::Device, function, " failed with status ", status);
}

struct Nvrtc {
  Library library;

  Entry<int*, int*> version{library, "nvrtcVersion"};
  Entry<int*> architecture_count{library, "nvrtcGetNumSupportedArchs"};
  Entry<int*> architectures{library, "nvrtcGetSupportedArchs"};
  Entry<NvrtcProgram*, const char*, const char*, int, const char* const*, const char* const*>
      create{library, "nvrtcCreateProgram"};
  Entry<NvrtcProgram*> destroy{library, "nvrtcDestroyProgram"};
  Entry<NvrtcProgram, int, const char* const*> compile{library, "nvrtcCompileProgram"};
  Entry<NvrtcProgram, size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Entry<NvrtcProgram, char*> log{library, "nvrtcGetProgramLog"};
  Entry<NvrtcProgram, size_t*> cubin_size{library, "nvrtcGetCUBINSize"};
  Entry<NvrtcProgram, char*> cubin{library, "nvrtcGetCUBIN"};
};

}  // namespace mg::cuda
