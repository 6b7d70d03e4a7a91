// NVIDIA's shared libraries, opened at run time, and their functions.
#pragma once

#include "graph/error.h"

namespace mg::cuda {

// Where NVIDIA's wheels put the libraries of CUDA 13.
constexpr std::string_view kToolkitFolder = "nvidia/cu13/lib";

// The folders in which NVIDIA's wheels may be installed. They are searched before the system.
void set_package_folders(std::vector<std::string> folders);

// Of the file that holds this code.
std::string path_of_module();

// Never closed.
class Library {
 public:
  // Raises the error that a function's status stands for.
  using Raise = void (*)(const char* function, int status);

  // `wheel_folder` is where the `cuda` extra puts it, or empty for the driver. Raises DeviceError.
  Library(const std::string& file, std::string_view wheel_folder, Raise raise);

  void* symbol(const char* name) const;
  std::string path() const;

  const Raise raise;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

// A function that returns a status, 0 for success.
template <class... Arguments>
class Entry {
 public:
  Entry(const Library& library, const char* name)
      : attempt(reinterpret_cast<int (*)(Arguments...)>(library.symbol(name))),
        raise_(library.raise),
        name_(name) {}

  void operator()(Arguments... arguments) const {
    if (const int status = attempt(arguments...)) raise_(name_, status);
  }

  int (*const attempt)(Arguments...);

 private:
  Library::Raise raise_;
  const char* name_;
};

// Calls a function of `library` that names a status.
const char* status_text(const Library& library, const char* function, int status);

}  // namespace mg::cuda
