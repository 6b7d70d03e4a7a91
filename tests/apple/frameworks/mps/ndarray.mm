// Arrays in buffers, and MPSNDArray.
#include <cstring>

#include "mps/mps.h"

using namespace standin;

ArrayType ArrayType::checked(MPSShape* shape, MPSDataType data_type) {
  REQUIRE(shape, "B69", "an array's shape is nil");
  ArrayType type{{}, data_type};
  double elements = 1;
  for (NSNumber* extent in shape) {
    type.shape.push_back(extent.longValue);
    elements *= extent.doubleValue;
    REQUIRE(extent.longValue > 0, "B5", "an array has an extent below 1");
  }
  REQUIRE(type.item_bytes() > 0, kUnsupported, "data of type " + type.describe());
  REQUIRE(type.shape.size() <= 16, "B6", type.describe() + " has a rank above 16");
  REQUIRE(elements < 0x1p31, "B10", type.describe() + " has 2^31 elements or more");
  REQUIRE(elements * type.item_bytes() <= 0x1p32, "B11", type.describe() + " is above 2^32 bytes");
  return type;
}

MPSShape* ArrayType::boxed_shape() const {
  NSMutableArray<NSNumber*>* extents = [NSMutableArray array];
  for (long extent : shape) [extents addObject:@(extent)];
  return extents;
}

size_t ArrayType::rows() const {
  size_t count = 1;
  for (size_t i = 0; i + 1 < shape.size(); i++) count *= shape[i];
  return count;
}

std::string ArrayType::describe() const {
  std::string text;
  for (long extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  char code[16];
  snprintf(code, sizeof code, "%#x", data_type);
  return "[" + text + "] of MPSDataType " + code;
}

ArrayView::ArrayView(ArrayType type)
    : ArrayView(type,
                [[StandinMTLBuffer alloc] initWithLength:type.rows() * type.row_bytes() options:0],
                0, type.row_bytes()) {
  count("new_buffers");
}

ArrayView::ArrayView(ArrayType type, id<MTLBuffer> buffer, size_t offset, size_t row_stride)
    : type_(std::move(type)), buffer_(buffer), row_stride_(row_stride) {
  REQUIRE(row_stride >= type_.row_bytes() && row_stride % type_.item_bytes() == 0, "B88",
          "rowBytes " + std::to_string(row_stride) + " does not suit " + type_.describe());
  REQUIRE(offset % type_.item_bytes() == 0, "B90", "an offset is not a whole number of elements");
  data_ = [checked_cast<StandinMTLBuffer>(buffer, "the buffer") standinBytesAt:offset
                                                                        length:span()];
}

std::string ArrayView::read() const {
  std::string packed(packed_bytes(), 0);
  size_t row = type_.row_bytes();
  copy_texels({data_, row_stride_, 0}, {packed.data(), row, 0}, {row, type_.rows(), 1}, 1);
  return packed;
}

void ArrayView::write(const void* packed) const {
  size_t row = type_.row_bytes();
  TexelRows from{static_cast<char*>(const_cast<void*>(packed)), row, 0};
  copy_texels(from, {data_, row_stride_, 0}, {row, type_.rows(), 1}, 1);
}

void ArrayView::spoil() const { write(std::string(packed_bytes(), kGarbage).data()); }

@implementation MPSNDArrayDescriptor {
 @public
  MPSShape* _shape;
  bool _packed;
}
+ (instancetype)descriptorWithDataType:(MPSDataType)dataType shape:(MPSShape*)shape {
  MPSNDArrayDescriptor* descriptor = [self new];
  descriptor->_dataType = dataType;
  descriptor->_shape = ArrayType::checked(shape, dataType).boxed_shape();
  return descriptor;
}
// Dimension 0 is the innermost.
+ (instancetype)descriptorWithDataType:(MPSDataType)dataType
                        dimensionCount:(NSUInteger)count
                        dimensionSizes:(NSUInteger*)sizes {
  NSMutableArray<NSNumber*>* shape = [NSMutableArray array];
  while (count--) [shape addObject:@(sizes[count])];
  return [self descriptorWithDataType:dataType shape:shape];
}
@dynamic numberOfDimensions;
- (NSUInteger)numberOfDimensions {
  return _shape.count;
}
- (NSArray<NSNumber*>*)getShape {
  return _shape;
}
- (BOOL)preferPackedRows {
  return _packed;
}
- (void)setPreferPackedRows:(BOOL)packed {
  _packed = packed;
}
@end

@implementation MPSNDArray

- (instancetype)initWithDevice:(id<MTLDevice>)device descriptor:(MPSNDArrayDescriptor*)descriptor {
  checked_cast<MPSNDArrayDescriptor>(descriptor, "the descriptor");
  _view = ArrayView(ArrayType::checked(descriptor->_shape, descriptor.dataType));
  _view.spoil();
  return self;
}

- (instancetype)initWithBuffer:(id<MTLBuffer>)buffer
                        offset:(NSUInteger)offset
                    descriptor:(MPSNDArrayDescriptor*)descriptor {
  checked_cast<MPSNDArrayDescriptor>(descriptor, "the descriptor");
  auto type = ArrayType::checked(descriptor->_shape, descriptor.dataType);
  size_t row = type.row_bytes();
  _view = ArrayView(type, buffer, offset,
                    descriptor->_packed ? row : __builtin_align_up(row, 16));  // B89
  return self;
}

- (id<MTLDevice>)device {
  return _view.buffer().device;
}
- (MPSDataType)dataType {
  return _view.type().data_type;
}
- (size_t)dataTypeSize {
  return _view.type().item_bytes();
}
- (NSUInteger)numberOfDimensions {
  return _view.type().shape.size();
}
- (NSUInteger)lengthOfDimension:(NSUInteger)dimension {
  auto& shape = _view.type().shape;
  return dimension < shape.size() ? shape[shape.size() - 1 - dimension] : 1;
}
- (void)synchronizeOnCommandBuffer:(id<MTLCommandBuffer>)commands {
  [root_of(commands) standinRequireIdle:"synchronizeOnCommandBuffer:"];
}

- (void)readBytes:(void*)bytes strideBytes:(NSInteger*)strides {
  REQUIRE(!strides, kUnsupported, "readBytes: with strides");
  count("bytes_copied", _view.packed_bytes());
  _view.read().copy(static_cast<char*>(bytes), _view.packed_bytes());
}
- (void)writeBytes:(void*)bytes strideBytes:(NSInteger*)strides {
  REQUIRE(!strides, kUnsupported, "writeBytes: with strides");
  count("bytes_copied", _view.packed_bytes());
  _view.write(bytes);
}
@end
