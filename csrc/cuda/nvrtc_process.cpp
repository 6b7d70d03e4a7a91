#include "cuda/nvrtc_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "cuda/helper/messages.h"
#include "cuda/nvrtc.h"

namespace mg::cuda {
namespace {

constexpr size_t kMostIdle = 4;

// What this process needs to know of NVRTC.
struct Installation {
  Installation() {
    const Nvrtc nvrtc{{"libnvrtc.so.13", kToolkitFolder, raise_nvrtc_error}};
    int major = 0, minor = 0, count = 0;
    nvrtc.version(&major, &minor);
    version = text(major, ".", minor);
    nvrtc.architecture_count(&count);
    targets.resize(count);
    nvrtc.architectures(targets.data());
    const Library builtins("libnvrtc-builtins.so." + version, kToolkitFolder, raise_nvrtc_error);
    const std::filesystem::path module = path_of_module();
    command = {module.parent_path() / "mpsgraph-nvrtc", nvrtc.library.path(), builtins.path()};
  }

  std::string version;
  std::vector<int> targets;
  std::vector<std::string> command;
};

const Installation& installation() {
  static const Installation* found = new Installation;
  return *found;
}

std::mutex idle_mutex;

std::vector<std::unique_ptr<NvrtcProcess>>& idle_processes() {
  static auto* processes = new std::vector<std::unique_ptr<NvrtcProcess>>;
  return *processes;
}

// Returns an errno. In a process group of its own, it does not get the terminal's Ctrl-C.
int spawn(pid_t& id, std::vector<std::string> command, int socket) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawn(&id, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

[[noreturn]] void report_lost_process() {
  fail(ErrorKind::Device, "the process that compiles CUDA kernels ended before it had finished");
}

}  // namespace

// A cubin also runs on the later minor versions of its architecture.
int target_for(int architecture) {
  int best = 0;
  for (int target : installation().targets) {
    if (target / 10 == architecture / 10 && target <= architecture) best = std::max(best, target);
  }
  return best;
}

std::string nvrtc_version() { return installation().version; }

std::unique_ptr<NvrtcProcess> NvrtcProcess::acquire() {
  const std::lock_guard lock(idle_mutex);
  for (auto& idle = idle_processes(); !idle.empty();) {
    std::unique_ptr<NvrtcProcess> process = std::move(idle.back());
    idle.pop_back();
    if (!process->has_ended()) return process;
  }
  return std::make_unique<NvrtcProcess>();
}

void NvrtcProcess::release(std::unique_ptr<NvrtcProcess> idle) {
  const std::lock_guard lock(idle_mutex);
  if (idle_processes().size() < kMostIdle) idle_processes().push_back(std::move(idle));
}

NvrtcProcess::NvrtcProcess() {
  const std::vector<std::string>& command = installation().command;
  int ends[2] = {-1, -1};
  const int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0
                        ? spawn(id_, command, ends[1])
                        : errno;
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  fail(ErrorKind::Device, command[0], " could not be started: ", std::strerror(error));
}

// The program may have waited for a process that has ended, and its id may be another's by now.
NvrtcProcess::~NvrtcProcess() {
  if (waitpid(id_, nullptr, WNOHANG) == 0) {
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  close(socket_);
}

bool NvrtcProcess::has_ended() const {
  pollfd watched{socket_, POLLIN, 0};
  return poll(&watched, 1, 0) > 0;
}

void NvrtcProcess::begin(std::string_view options, std::string_view source) {
  if (!send_message(socket_, options) || !send_message(socket_, source)) report_lost_process();
}

std::string NvrtcProcess::finish() {
  const std::optional<std::string> outcome = receive_message(socket_);
  const std::optional<std::string> reply = receive_message(socket_);
  if (!outcome || !reply) report_lost_process();
  if (*outcome == kCompiled) return *reply;
  fail(*outcome == kBadSource ? ErrorKind::Value : ErrorKind::Device, *reply);
}

}  // namespace mg::cuda
