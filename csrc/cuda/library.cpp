#include "cuda/library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <mutex>

namespace mg::cuda {
namespace {

std::mutex folders_mutex;

std::vector<std::string>& package_folders() {
  static auto* folders = new std::vector<std::string>;
  return *folders;
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(folders_mutex);
  package_folders() = std::move(folders);
}

std::string path_of_module() {
  Dl_info info = {};
  dladdr(&folders_mutex, &info);
  return std::filesystem::absolute(info.dli_fname);
}

Library::Library(const std::string& file, std::string_view wheel_folder, Raise raise)
    : raise(raise), file_(file) {
  // A copy that is already loaded, such as PyTorch's, comes first: two would not work together.
  handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!wheel_folder.empty()) {
    const std::lock_guard lock(folders_mutex);
    for (const std::string& folder : package_folders()) {
      if (!handle_) handle_ = dlopen(text(folder, "/", wheel_folder, "/", file).c_str(), RTLD_LAZY);
    }
  }
  if (!handle_) handle_ = dlopen(file.c_str(), RTLD_LAZY);
  if (handle_) return;
  if (wheel_folder.empty()) fail(ErrorKind::Device, "NVIDIA's driver (", file, ") was not found");
  fail(ErrorKind::Device, file, " could not be opened (", dlerror(),
       "); pip install 'mpsgraph[cuda]' provides it");
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) fail(ErrorKind::Device, file_, " is too old: it has no ", name);
  return address;
}

std::string Library::path() const {
  const link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, &map);
  return std::filesystem::absolute(map->l_name);
}

const char* status_text(const Library& library, const char* function, int status) {
  return reinterpret_cast<const char* (*)(int)>(library.symbol(function))(status);
}

}  // namespace mg::cuda
