#include "metal/objc.h"

namespace mg::metal {

std::string to_text(NSString* string) {
  const char* bytes = string.UTF8String;
  return bytes ? bytes : "";
}

NSString* to_string_object(const std::string& text) {
  NSString* string = [[NSString alloc] initWithBytes:text.data()
                                              length:text.size()
                                            encoding:NSUTF8StringEncoding];
  if (!string) fail(ErrorKind::Value, "Metal takes only text that is valid UTF-8");
  return string;
}

NSArray<NSNumber*>* numbers(const Ints& values) {
  NSMutableArray<NSNumber*>* array = [NSMutableArray arrayWithCapacity:values.size()];
  for (int64_t value : values) [array addObject:@(value)];
  return array;
}

MPSDataType mps_type(DType dtype) {
  switch (dtype) {
    case DType::Bool: return MPSDataTypeBool;
    case DType::Int8: return MPSDataTypeInt8;
    case DType::Int16: return MPSDataTypeInt16;
    case DType::Int32: return MPSDataTypeInt32;
    case DType::Int64: return MPSDataTypeInt64;
    case DType::UInt8: return MPSDataTypeUInt8;
    case DType::UInt16: return MPSDataTypeUInt16;
    case DType::UInt32: return MPSDataTypeUInt32;
    case DType::UInt64: return MPSDataTypeUInt64;
    case DType::Float16: return MPSDataTypeFloat16;
    case DType::BFloat16: return MPSDataTypeBFloat16;
    case DType::Float32: return MPSDataTypeFloat32;
    case DType::Complex64: return MPSDataTypeComplexFloat32;
    case DType::Float64:
    case DType::Complex128: fail(ErrorKind::Type, "Metal has no ", dtype);
  }
  return MPSDataTypeInvalid;
}

void fail_with(NSException* exception) {
  fail(ErrorKind::Device, "Metal raised ", to_text(exception.name), ": ",
       to_text(exception.reason));
}

}  // namespace mg::metal
