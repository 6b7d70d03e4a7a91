// Building a graph. The operations without blocks are generated from api.json.
#include "graph/graph.h"
#include "support/serial_thread.h"

using namespace standin;

using Tensors = NSArray<MPSGraphTensor*>*;

// The server describes each new tensor as [shape, data type, reference, whether it hides its
// shape].
static Tensors adopt_tensors(MPSGraph* graph, const Value& described, NSString* name) {
  NSMutableArray<MPSGraphTensor*>* tensors = [NSMutableArray array];
  MPSGraphOperation* operation = [MPSGraphOperation alloc];
  operation->_name = name;
  for (const Value& item : described.items) {
    MPSGraphTensor* tensor = [MPSGraphTensor alloc];
    tensor->_type = to_type(item);
    tensor->_reference = item[2].integer;
    tensor->_hidesShape = item[3].integer;
    tensor->_operation = operation;
    operation->_reference = described[0][2].integer;
    graph->_tensors[tensor->_reference] = tensor;
    [tensors addObject:tensor];
  }
  return tensors;
}

// Calls a method of the server's Graph that gives new tensors.
static Tensors build(MPSGraph* graph, const char* method, std::vector<Value> arguments,
                     NSString* name = nil) {
  ExclusiveUse use(graph->_user, "graph");
  arguments.insert(arguments.begin(), {Value(graph->_remote->key), Value(method)});
  return adopt_tensors(graph, call_server("build", std::move(arguments)), name);
}

Tensors standin::add_operation(MPSGraph* graph, const char* selector, std::vector<Value> arguments,
                               NSString* name) {
  count("operations");
  if (should_fail(Fault::kException)) {  // B1
    @throw [NSException exceptionWithName:NSInvalidArgumentException
                                   reason:@"no such kernel"
                                 userInfo:nil];
  }
  Tensors results =
      build(graph, "add", {selector, Value::list(std::move(arguments)), to_value(name)}, name);
  const ArrayType& first = results[0]->_type;
  count((std::string("bytes_of_") + selector).c_str(), first.rows() * first.row_bytes());
  return results;
}

// Records what `body` builds as a region, whose arguments have the types of `like`.
template <class Body>
static Tensors record_region(MPSGraph* graph, Tensors like, Body body) {
  ExclusiveUse use(graph->_user, "graph");
  Tensors results = body(build(graph, "open_region", {to_value(like)}));
  build(graph, "close_region", {to_value(results)});
  return results;
}

@implementation MPSGraph

- (instancetype)init {
  _remote = std::make_shared<Remote>();
  _options = MPSGraphOptionsDefault;
  return self;
}

- (NSArray<MPSGraphTensor*>*)placeholderTensors {
  NSMutableArray<MPSGraphTensor*>* tensors = [NSMutableArray array];
  Value references = call_server("placeholders", {_remote->key});
  for (const Value& reference : references.items)
    [tensors addObject:_tensors.at(reference.integer)];
  return tensors;
}

- (Tensors)ifWithPredicateTensor:(MPSGraphTensor*)predicate
                       thenBlock:(MPSGraphIfThenElseBlock)thenBlock
                       elseBlock:(MPSGraphIfThenElseBlock)elseBlock
                            name:(NSString*)name {
  record_region(self, @[], [&](Tensors) { return thenBlock(); });
  record_region(self, @[], [&](Tensors) { return elseBlock ? elseBlock() : @[]; });
  return build(self, "add_if", {to_value(predicate)}, name);
}

- (Tensors)whileWithInitialInputs:(Tensors)initial
                           before:(MPSGraphWhileBeforeBlock)before
                            after:(MPSGraphWhileAfterBlock)after
                             name:(NSString*)name {
  NSMutableArray<MPSGraphTensor*>* passed = [NSMutableArray array];
  record_region(self, initial, [&](Tensors arguments) {
    MPSGraphTensor* predicate = before(arguments, passed);
    return [@[ predicate ] arrayByAddingObjectsFromArray:passed];
  });
  record_region(self, passed, [&](Tensors arguments) { return after(arguments); });
  return build(self, "add_while", {to_value(initial)}, name);
}

- (Tensors)forLoopWithLowerBound:(MPSGraphTensor*)lower
                      upperBound:(MPSGraphTensor*)upper
                            step:(MPSGraphTensor*)step
            initialBodyArguments:(Tensors)initial
                            body:(MPSGraphForLoopBodyBlock)body
                            name:(NSString*)name {
  record_region(self, [@[ upper ] arrayByAddingObjectsFromArray:initial], [&](Tensors arguments) {
    return body(arguments[0], [arguments subarrayWithRange:NSMakeRange(1, initial.count)]);
  });
  return build(self, "add_for", { to_value(@[ lower, upper, step ]), to_value(initial) }, name);
}

- (Tensors)forLoopWithNumberOfIterations:(MPSGraphTensor*)iterations
                    initialBodyArguments:(Tensors)initial
                                    body:(MPSGraphForLoopBodyBlock)body
                                    name:(NSString*)name {
  return [self forLoopWithLowerBound:[self constantWithScalar:0 dataType:iterations.dataType]
                          upperBound:iterations
                                step:[self constantWithScalar:1 dataType:iterations.dataType]
                initialBodyArguments:initial
                                body:body
                                name:name];
}

- (Tensors)controlDependencyWithOperations:(NSArray<MPSGraphOperation*>*)operations
                            dependentBlock:(MPSGraphControlFlowDependencyBlock)block
                                      name:(NSString*)name {
  ExclusiveUse use(_user, "graph");
  build(self, "push_dependencies", {to_value(operations)});
  Tensors results = block();
  build(self, "pop_dependencies", {});
  return results;
}

- (MPSGraphExecutable*)compileWithDevice:(MPSGraphDevice*)device
                                   feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                           targetTensors:(Tensors)targets
                        targetOperations:(NSArray<MPSGraphOperation*>*)operations
                   compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  MPSGraphExecutable* executable = [[MPSGraphExecutable alloc] initWithGraph:self
                                                                       feeds:feeds
                                                                     targets:targets
                                                                  operations:operations
                                                                  descriptor:descriptor];
  if (auto handler = descriptor.compilationCompletionHandler) {
    SerialThread().post([=] { handler(executable, nil); });
  }
  return executable;
}
@end
