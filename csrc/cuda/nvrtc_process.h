// Runs NVRTC in processes of its own.
//
// While it compiles, NVRTC has SIGINT and SIGTERM end the process that it is in, and it has no
// option against that. A compilation elsewhere can also be ended at any moment.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

namespace mg::cuda {

// What to compile for, as in sm_90, or 0 if NVRTC has nothing that such a GPU runs. Raises
// DeviceError if NVRTC is missing.
int target_for(int architecture);
std::string nvrtc_version();

// It compiles one source at a time. Destroying it kills the process.
class NvrtcProcess {
 public:
  // Starting one takes longer than most compilations, so a few idle ones are kept.
  static std::unique_ptr<NvrtcProcess> acquire();
  static void release(std::unique_ptr<NvrtcProcess> idle);

  NvrtcProcess();
  NvrtcProcess(const NvrtcProcess&) = delete;
  ~NvrtcProcess();

  void begin(std::string_view options, std::string_view source);
  // It can be read once the compilation has ended.
  int socket() const { return socket_; }
  // The cubin. A compile error raises ValueError with NVRTC's message.
  std::string finish();

 private:
  bool has_ended() const;

  pid_t id_ = 0;
  int socket_ = -1;
};

}  // namespace mg::cuda
