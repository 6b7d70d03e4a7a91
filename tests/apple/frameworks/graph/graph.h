// MPSGraph's classes. They check what they are given and leave the rest to the server.
#pragma once
#import <MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h>

#include <map>
#include <memory>

#include "mps/mps.h"
#include "support/server.h"

@interface MPSGraphObject () {
 @public
  std::map<std::string, standin::Value> _properties;  // of an op's descriptor, those that were set
}
@end

@interface MPSGraphTensor () {
 @public
  int64_t _reference;
  standin::ArrayType _type;
  bool _hidesShape;
  MPSGraphOperation* _operation;
}
@end

@interface MPSGraphOperation () {
 @public
  int64_t _reference;  // that of its first result
  NSString* _name;
}
@end

@interface MPSGraphTensorData () {
 @public
  standin::ArrayView _view;
}
@end

@interface MPSGraph () {
 @public
  std::shared_ptr<standin::Remote> _remote;
  std::map<int64_t, MPSGraphTensor*> _tensors;
  standin::ExclusiveUse::Owner _user;
}
@end

@interface MPSGraphExecutable ()
- (instancetype)initWithGraph:(MPSGraph*)graph
                        feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                      targets:(NSArray<MPSGraphTensor*>*)targets
                   operations:(NSArray<MPSGraphOperation*>*)operations
                   descriptor:(MPSGraphCompilationDescriptor*)descriptor;
- (void)standinExpectRowsOf:(MPSGraphTensorData*)result;
@end

namespace standin {

// The events of an execution descriptor.
struct EventList {
  std::vector<std::pair<id<MTLSharedEvent>, uint64_t>> waits, signals;
};

Value to_value(id object);

template <class T>
  requires(std::is_arithmetic_v<T> || std::is_enum_v<T>)
Value to_value(T number) {
  return number;
}

// From the server's [shape, data type, ...].
ArrayType to_type(const Value& value);

// Has the server add an operation, and returns its results.
NSArray<MPSGraphTensor*>* add_operation(MPSGraph* graph, const char* selector,
                                        std::vector<Value> arguments, NSString* name);

const Value& descriptor_property(MPSGraphObject* descriptor, const char* name);
id copy_descriptor(MPSGraphObject* descriptor) NS_RETURNS_RETAINED;

}  // namespace standin

@interface MPSGraphExecutionDescriptor () {
 @public
  standin::EventList _events;
}
@end

@interface MPSGraphExecutableExecutionDescriptor () {
 @public
  standin::EventList _events;
}
@end
