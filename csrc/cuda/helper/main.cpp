// The program mpsgraph-nvrtc, which compiles the requests on its standard input until that closes.
// Its arguments are the paths of NVRTC and of NVRTC's built-ins.
#include <unistd.h>

#include <filesystem>
#include <iterator>
#include <memory>
#include <sstream>

#include "cuda/helper/messages.h"
#include "cuda/nvrtc.h"

namespace mg::cuda {
namespace {

// This process may last as long as its parent, so it must not hold the parent's pipes open.
void close_inherited_files() {
  std::vector<int> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    files.push_back(std::stoi(entry.path().filename()));
  }
  for (int file : files) {
    if (file > STDERR_FILENO) close(file);
  }
}

std::string fetch(NvrtcProgram program, const Entry<NvrtcProgram, size_t*>& get_size,
                  const Entry<NvrtcProgram, char*>& get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

std::string compile(const Nvrtc& nvrtc, const std::string& option_text, const std::string& source) {
  std::istringstream stream(option_text);
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  // For a cache of its own, NVRTC would start the driver in this process too.
  std::vector<const char*> options = {"--no-cache"};
  for (const std::string& word : words) options.push_back(word.c_str());

  NvrtcProgram program = nullptr;
  nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<NvrtcProgram, int (*)(NvrtcProgram*)> owner(&program,
                                                                    nvrtc.destroy.attempt);
  const int status =
      nvrtc.compile.attempt(program, static_cast<int>(options.size()), options.data());
  if (status == 0) return fetch(program, nvrtc.cubin_size, nvrtc.cubin);
  fail(status == kCompilationFailed ? ErrorKind::Value : ErrorKind::Device,
       "the CUDA kernel does not compile:\n", fetch(program, nvrtc.log_size, nvrtc.log).c_str());
}

void serve(const char* nvrtc_path, const char* builtins_path) {
  while (const std::optional<std::string> options = receive_message(STDIN_FILENO)) {
    const std::optional<std::string> source = receive_message(STDIN_FILENO);
    if (!source) return;
    std::string_view outcome = kCompiled;
    std::string reply;
    try {
      // NVRTC opens its built-ins by name, and does not look in its own folder.
      static const Library builtins(builtins_path, kToolkitFolder, raise_nvrtc_error);
      static const Nvrtc nvrtc{{nvrtc_path, kToolkitFolder, raise_nvrtc_error}};
      reply = compile(nvrtc, *options, *source);
    } catch (const Error& error) {
      outcome = error.kind == ErrorKind::Value ? kBadSource : kFailed;
      reply = error.what();
    }
    if (!send_message(STDIN_FILENO, outcome) || !send_message(STDIN_FILENO, reply)) return;
  }
}

}  // namespace
}  // namespace mg::cuda

int main(int count, char** arguments) {
  if (count != 3) return 2;
  mg::cuda::close_inherited_files();
  mg::cuda::serve(arguments[1], arguments[2]);
}
