#include "cuda/source.h"

namespace mg::cuda {
namespace {

struct DeviceFile {
  const char* name;
  const char* code;
};

constexpr DeviceFile kDeviceFiles[] = {
#include "device_files.inc"
};

}  // namespace

std::string_view device_type(DType dtype) {
  constexpr std::string_view names[] = {"bool", "i8",    "i16", "i32",    "i64",
                                        "u8",   "u16",   "u32", "u64",    "f16",
                                        "bf16", "float", "c64", "double", "c128"};
  static_assert(std::size(names) == kDTypeCount);
  return names[static_cast<int>(dtype)];
}

Source& Source::number(std::string_view name, int64_t value) {
  return line("constexpr ", value <= UINT32_MAX ? "u32 " : "u64 ", name, " = ", value, ";");
}

Source& Source::type(std::string_view name, DType dtype) {
  return line("using ", name, " = ", device_type(dtype), ";");
}

Source& Source::include(std::string_view file) {
  for (const DeviceFile& known : kDeviceFiles) {
    if (file == known.name) return line(known.code);
  }
  fail(ErrorKind::Runtime, "there is no device file named ", file);
}

Source& Source::include_tensor_cores(DType dtype) {
  return line("#define FORMAT \"", device_type(dtype), "\"").include("tensor_cores");
}

}  // namespace mg::cuda
