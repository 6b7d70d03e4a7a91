// What MPSGraph needs from MetalPerformanceShaders.
#pragma once
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include <string>
#include <vector>

#include "metal/metal.h"

namespace standin {

struct ArrayType {
  std::vector<long> shape;
  MPSDataType data_type = MPSDataTypeInvalid;

  // Aborts unless a Mac can hold an array of this type.
  static ArrayType checked(MPSShape* shape, MPSDataType data_type);

  bool operator==(const ArrayType&) const = default;
  MPSShape* boxed_shape() const;
  size_t item_bytes() const { return MPSSizeofMPSDataType(data_type); }
  size_t row_bytes() const { return item_bytes() * (shape.empty() ? 1 : shape.back()); }
  size_t rows() const;
  std::string describe() const;
};

// An array in a buffer, in C order, whose rows may be padded.
class ArrayView {
 public:
  ArrayView() = default;
  // Packed, in a buffer of its own.
  explicit ArrayView(ArrayType type);
  // Aborts unless it fits the buffer.
  ArrayView(ArrayType type, id<MTLBuffer> buffer, size_t offset, size_t row_stride);

  const ArrayType& type() const { return type_; }
  id<MTLBuffer> buffer() const { return buffer_; }
  size_t packed_bytes() const { return type_.rows() * type_.row_bytes(); }
  const char* begin() const { return data_; }
  const char* end() const { return data_ + span(); }
  std::string read() const;
  void write(const void* packed) const;
  void spoil() const;

 private:
  size_t span() const { return (type_.rows() - 1) * row_stride_ + type_.row_bytes(); }

  ArrayType type_;
  id<MTLBuffer> buffer_;
  char* data_ = nullptr;
  size_t row_stride_ = 0;
};

// The Metal command buffer that takes commands now, given either kind.
StandinMTLCommandBuffer* root_of(id<MTLCommandBuffer> commands);

}  // namespace standin

@interface MPSNDArray () {
 @public
  standin::ArrayView _view;
}
@end
