// Tensors, types, tensor data and the descriptors that belong to no operation.
#include <cstring>

#include "graph/graph.h"

using namespace standin;

static Value number_to_value(NSNumber* number) {
  if (strchr("fd", *number.objCType)) return number.doubleValue;
  return number.longValue;
}

static Value descriptor_to_value(MPSGraphObject* descriptor) {
  Value properties = Value::list();
  for (auto& [name, value] : descriptor->_properties) {
    properties.items.push_back(Value::list({name, value}));
  }
  return Value::list({standin_class_name(descriptor), properties});
}

template <class T>
static T* cast_or_nil(id object) {
  return [object isKindOfClass:[T class]] ? object : nil;
}

Value standin::to_value(id object) {
  if (!object) return {};
  if (auto* tensor = cast_or_nil<MPSGraphTensor>(object)) {
    return {tensor->_reference, Value::kReference};
  }
  if (auto* operation = cast_or_nil<MPSGraphOperation>(object)) {
    return {operation->_reference, Value::kReference};
  }
  if (auto* number = cast_or_nil<NSNumber>(object)) return number_to_value(number);
  if (auto* string = cast_or_nil<NSString>(object)) return string.UTF8String;
  if (auto* data = cast_or_nil<NSData>(object)) {
    return {std::string(static_cast<const char*>(data.bytes), data.length), Value::kBytes};
  }
  if (auto* descriptor = cast_or_nil<MPSGraphObject>(object))
    return descriptor_to_value(descriptor);
  Value list = Value::list();
  for (id item in checked_cast<NSArray>(object, "an argument"))
    list.items.push_back(to_value(item));
  return list;
}

ArrayType standin::to_type(const Value& value) {
  ArrayType type{{}, static_cast<MPSDataType>(value[1].integer)};
  for (const Value& extent : value[0].items) type.shape.push_back(extent.integer);
  return type;
}

const Value& standin::descriptor_property(MPSGraphObject* descriptor, const char* name) {
  REQUIRE(descriptor->_properties.contains(name), kUnsupported,
          std::string("reading ") + name + " before setting it");
  return descriptor->_properties.at(name);
}

id standin::copy_descriptor(MPSGraphObject* descriptor) {
  MPSGraphObject* copy = [[descriptor class] new];
  copy->_properties = descriptor->_properties;
  return copy;
}

@implementation MPSGraphObject
@end

@implementation MPSGraphTensor
- (MPSShape*)shape {
  if (should_fail(Fault::kWrongShape))
    return [_type.boxed_shape() arrayByAddingObjectsFromArray:@[ @2 ]];             // B2
  return _hidesShape || should_fail(Fault::kNilShape) ? nil : _type.boxed_shape();  // B132
}
- (MPSDataType)dataType {
  return _type.data_type;
}
- (MPSGraphOperation*)operation {
  return _operation;
}
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation MPSGraphOperation
@dynamic graph, inputTensors, outputTensors, controlDependencies;
- (NSString*)name {
  return _name ?: @"";
}
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation MPSGraphType
@end

@implementation MPSGraphShapedType
- (instancetype)initWithShape:(MPSShape*)shape dataType:(MPSDataType)dataType {
  _shape = [shape copy];
  _dataType = dataType;
  return self;
}
- (BOOL)isEqualTo:(MPSGraphShapedType*)other {
  return _dataType == other.dataType && [_shape isEqual:other.shape];
}
- (id)copyWithZone:(NSZone*)zone {
  return [[MPSGraphShapedType alloc] initWithShape:_shape dataType:_dataType];
}
@end

@implementation MPSGraphDevice
+ (instancetype)deviceWithMTLDevice:(id<MTLDevice>)metalDevice {
  REQUIRE(metalDevice, "B101", "the Metal device is nil");
  MPSGraphDevice* device = [self new];
  device->_metalDevice = metalDevice;
  return device;
}
@end

@implementation MPSGraphTensorData
- (instancetype)initWithMTLBuffer:(id<MTLBuffer>)buffer
                            shape:(MPSShape*)shape
                         dataType:(MPSDataType)dataType {
  return [self initWithMTLBuffer:buffer shape:shape dataType:dataType rowBytes:0];
}
- (instancetype)initWithMTLBuffer:(id<MTLBuffer>)buffer
                            shape:(MPSShape*)shape
                         dataType:(MPSDataType)dataType
                         rowBytes:(NSUInteger)rowBytes {
  auto type = ArrayType::checked(shape, dataType);
  _view = ArrayView(type, buffer, 0, rowBytes ?: type.row_bytes());
  return self;
}
- (instancetype)initWithDevice:(MPSGraphDevice*)device
                          data:(NSData*)data
                         shape:(MPSShape*)shape
                      dataType:(MPSDataType)dataType {
  _view = ArrayView(ArrayType::checked(shape, dataType));
  REQUIRE(data.length >= _view.packed_bytes(), "B12", "the data is shorter than its shape");
  count("bytes_copied", _view.packed_bytes());
  _view.write(data.bytes);
  return self;
}
- (instancetype)initWithMPSNDArray:(MPSNDArray*)array {
  _view = checked_cast<MPSNDArray>(array, "the array")->_view;
  return self;
}
// B87: it may copy, so here it does.
- (MPSNDArray*)mpsndarray {
  MPSNDArray* array = [MPSNDArray alloc];
  array->_view = ArrayView(_view.type());
  array->_view.write(_view.read().data());
  count("bytes_copied", _view.packed_bytes());
  return array;
}
- (MPSShape*)shape {
  return _view.type().boxed_shape();
}
- (MPSDataType)dataType {
  return _view.type().data_type;
}
- (MPSGraphDevice*)device {
  return [MPSGraphDevice deviceWithMTLDevice:_view.buffer().device];
}
@end

@implementation MPSGraphCompilationDescriptor
- (instancetype)init {
  _optimizationLevel = MPSGraphOptimizationLevel1;  // B44
  return self;
}
// The other settings have no effect here.
- (id)copyWithZone:(NSZone*)zone {
  MPSGraphCompilationDescriptor* copy = [MPSGraphCompilationDescriptor new];
  copy.optimizationLevel = _optimizationLevel;
  return copy;
}
@end

@implementation MPSGraphExecutableSerializationDescriptor
@end

// clang-format off
#define EVENT_METHODS                                                    \
  - (void)waitForEvent:(id<MTLSharedEvent>)event value:(uint64_t)value { \
    _events.waits.emplace_back(event, value);                            \
  }                                                                      \
  - (void)signalEvent:(id<MTLSharedEvent>)event                          \
      atExecutionEvent:(MPSGraphExecutionStage)stage                     \
                 value:(uint64_t)value {                                 \
    _events.signals.emplace_back(event, value);                          \
  }
// clang-format on

@implementation MPSGraphExecutionDescriptor
EVENT_METHODS
@end

@implementation MPSGraphExecutableExecutionDescriptor
EVENT_METHODS
@end
