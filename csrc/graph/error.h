// The one exception type of the native code, and the text helpers that build its messages.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace mg {

// Each kind becomes the Python exception of that name. Saved checks hold these numbers.
enum class ErrorKind {
  Type,
  Value,
  Index,
  Axis,  // NumPy's AxisError, both a ValueError and an IndexError
  Overflow,
  Memory,
  NotImplemented,
  Device,
  Runtime,
  Timeout,
  FloatingPoint,
  LinAlg,  // NumPy's LinAlgError
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  ErrorKind kind;
};

inline void append(std::string& out, std::string_view part) { out += part; }
void append(std::string& out, double part);
void append(std::string& out, const std::vector<int64_t>& part);  // as a Python tuple
template <class Integer>
  requires std::is_integral_v<Integer>
void append(std::string& out, Integer part) {
  out += std::to_string(part);
}

// Joins strings, numbers, shapes and types.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

}  // namespace mg
