// Calls into LAPACK, whose routines take every argument by address and matrices by columns.
#pragma once

#include <complex>
#include <string_view>
#include <type_traits>

namespace mg::cpu {

using Complex = std::complex<double>;

template <class T>
constexpr bool kIsComplex = !std::is_floating_point_v<T>;

// Like NumPy, we factorise in double precision only.
template <class T>
using Wide = std::conditional_t<kIsComplex<T>, Complex, double>;

// A routine of LAPACK or of the Fortran BLAS. Its arguments are pointers, or numbers and letters.
class Routine {
 public:
  // Raises DeviceError if the library lacks it.
  explicit Routine(std::string_view name);

  template <class... Arguments>
  void call(Arguments... arguments) const {
    // Fortran takes the length of each string after the arguments. Spare ones do no harm.
    using Function = void(decltype(address(arguments))..., size_t, size_t, size_t, size_t);
    reinterpret_cast<Function*>(function_)(address(arguments)..., 1, 1, 1, 1);
  }

  // For a routine whose last argument is `info`, which this returns.
  template <class... Arguments>
  int operator()(Arguments... arguments) const {
    int info = 0;
    call(arguments..., &info);
    return info;
  }

 private:
  template <class T>
  static auto address(T& argument) {
    if constexpr (std::is_pointer_v<T>) {
      return argument;
    } else {
      static_assert(std::is_same_v<T, int> || std::is_same_v<T, char> ||
                    std::is_same_v<T, Wide<T>>);
      return &argument;
    }
  }

  void* function_;
};

// The real or the complex routine, as suits T.
template <class T>
Routine routine(std::string_view real, std::string_view complex) {
  return Routine(kIsComplex<T> ? complex : real);
}

// Lives while LAPACK is being called. With `shares_work`, OpenBLAS may use threads of its own: its
// parallel routines wait for one another, which tasks of our pool must not. Raises DeviceError if
// the library cannot be used in this process.
class LapackSession {
 public:
  explicit LapackSession(bool shares_work);
  LapackSession(const LapackSession&) = delete;
  ~LapackSession();

 private:
  const bool has_threads_;
};

}  // namespace mg::cpu
