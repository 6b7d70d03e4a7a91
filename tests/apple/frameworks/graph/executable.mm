// Compiled graphs: checking their arguments, encoding them, and saving them.
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>

#include "graph/graph.h"

using namespace standin;

using DataArray = NSArray<MPSGraphTensorData*>*;

namespace {

std::vector<ArrayView> checked_views(DataArray data, const std::vector<ArrayType>& types,
                                     const char* rule, const std::string& what) {
  REQUIRE(data.count == types.size(), rule,
          std::to_string(data.count) + " " + what + "s, not " + std::to_string(types.size()));
  std::vector<ArrayView> views;
  for (const ArrayType& type : types) {
    const ArrayView& view = checked_cast<MPSGraphTensorData>(data[views.size()], "data")->_view;
    REQUIRE(view.type() == type, rule,
            what + " " + std::to_string(views.size()) + " is " + view.type().describe() +
                ", but was compiled as " + type.describe());
    views.push_back(view);
  }
  return views;
}

void require_no_aliasing(const std::vector<ArrayView>& inputs,
                         const std::vector<ArrayView>& results) {
  const char* what = "a result shares a buffer with an input or a result";
  std::set<const void*> buffers;
  std::vector<std::tuple<const char*, const char*, bool>> spans;
  for (const ArrayView& input : inputs) {
    buffers.insert((__bridge void*)input.buffer());
    spans.emplace_back(input.begin(), input.end(), false);
  }
  for (const ArrayView& result : results) {
    REQUIRE(buffers.insert((__bridge void*)result.buffer()).second, "B74", what);
    spans.emplace_back(result.begin(), result.end(), true);
  }
  // Two buffers may wrap the same memory.
  std::sort(spans.begin(), spans.end());
  const char *end_of_all = nullptr, *end_of_results = nullptr;
  for (auto [begin, end, is_result] : spans) {
    REQUIRE(begin >= (is_result ? end_of_all : end_of_results), "B74", what);
    end_of_all = std::max(end_of_all, end);
    if (is_result) end_of_results = std::max(end_of_results, end);
  }
}

// B124. The pages are mapped, so that they are resident but no leak checker's business.
void leak(size_t nbytes) {
  if (nbytes == 0) return;
  count("bytes_leaked", nbytes);
  mmap(nullptr, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

// One run. Its inputs are read only when the GPU reaches it (B88).
struct Execution {
  std::shared_ptr<Remote> executable, graph;
  std::vector<ArrayView> inputs, results;
  bool finished = false;

  void run() {
    std::vector<Value> arguments{Value(executable->key)};
    for (const ArrayView& input : inputs) arguments.emplace_back(input.read(), Value::kBytes);
    Value outputs = call_server("run", std::move(arguments));
    for (size_t i = 0; i < results.size(); i++) {
      const ArrayType type = results[i].type();
      REQUIRE(outputs[i].text.size() == type.rows() * type.row_bytes(), "B32",
              "a result of " + type.describe() + " has the wrong number of rows");
      results[i].write(outputs[i].text.data());
    }
    leak(outputs[results.size()].integer);
    finished = true;
  }

  void spoil() const {
    for (const ArrayView& result : results) result.spoil();
  }
};

// B77: of every three encodes, one swaps the command buffer after its work and one on both sides.
void append_with_swaps(MPSCommandBuffer* commands, Work work) {
  static std::atomic<unsigned> encodes;
  unsigned turn = encodes++ % 3;
  if (turn == 1) [commands commitAndContinue];
  [root_of(commands) standinAppend:std::move(work)];
  if (turn != 2) [commands commitAndContinue];
}

// The error covers a command buffer that was swapped out, whose status no one else sees (B79).
void add_handlers(MPSCommandBuffer* commands, MPSGraphExecutableExecutionDescriptor* descriptor,
                  std::shared_ptr<Execution> execution, DataArray results) {
  if (auto handler = descriptor.scheduledHandler) {
    [commands addScheduledHandler:^(id<MTLCommandBuffer>) {
      handler(results, nil);
    }];
  }
  if (auto handler = descriptor.completionHandler) {
    [commands addCompletedHandler:^(id<MTLCommandBuffer> finished) {
      NSError* error = finished.error;
      if (!error && !execution->finished) {
        error = make_error(MTLCommandBufferErrorDomain, MTLCommandBufferErrorPageFault,
                           "GPU address fault in an earlier command buffer");
      }
      handler(results, error);
    }];
  }
}

int64_t optimization_level(MPSGraphCompilationDescriptor* descriptor) {
  return descriptor ? descriptor.optimizationLevel : MPSGraphOptimizationLevel1;
}

}  // namespace

@implementation MPSGraphExecutable {
  std::shared_ptr<Remote> _remote;
  std::weak_ptr<Remote> _graph;  // B75: an executable does not keep its graph
  std::vector<ArrayType> _inputTypes, _resultTypes;
  DataArray _ownResults;
  std::once_flag _ownResultsMade;
}

// The server describes an executable as [inputs, results].
- (void)standinAdopt:(const Value&)signature {
  for (const Value& input : signature[0].items) _inputTypes.push_back(to_type(input));
  for (const Value& result : signature[1].items) _resultTypes.push_back(to_type(result));
  _options = MPSGraphOptionsDefault;
}

- (instancetype)initWithGraph:(MPSGraph*)graph
                        feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                      targets:(NSArray<MPSGraphTensor*>*)targets
                   operations:(NSArray<MPSGraphOperation*>*)operations
                   descriptor:(MPSGraphCompilationDescriptor*)descriptor {
  ExclusiveUse use(graph->_user, "graph");
  REQUIRE(feeds && targets, "B1", "the feeds or the targets are nil");
  for (MPSGraphTensor* tensor in feeds) {
    auto* type = checked_cast<MPSGraphShapedType>(feeds[tensor], "a feed's type");
    checked_cast<MPSGraphTensor>(tensor, "a feed's key");
    REQUIRE(ArrayType::checked(type.shape, type.dataType) == tensor->_type, "B13",
            "a feed's type differs from its placeholder's, " + tensor->_type.describe());
  }
  count("compiles");
  _remote = std::make_shared<Remote>();
  _graph = graph->_remote;
  Value signature = call_server("compile", {
    _remote->key, graph->_remote->key, to_value(feeds.allKeys), to_value(targets),
        to_value(operations ?: @[]), optimization_level(descriptor)
  });
  [self standinAdopt:signature];
  NSMutableArray<MPSGraphTensor*>* order = [NSMutableArray array];
  for (const Value& input : signature[0].items)
    [order addObject:graph->_tensors.at(input[2].integer)];
  _feedTensors = order;
  _targetTensors = [targets copy];
  return self;
}

// B86: the inputs come back in another order, and feedTensors is nil.
- (instancetype)initWithMPSGraphPackageAtURL:(NSURL*)url
                       compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  _graph = _remote = std::make_shared<Remote>();
  [self standinAdopt:call_server("load", {_remote->key, to_value(url.path),
                                          optimization_level(descriptor)})];
  return self;
}

- (bool)standinHasUnknownRows {
  return _resultTypes.size() == 1 && !_resultTypes[0].shape.empty() && _resultTypes[0].shape[0] < 0;
}

// B118: the caller says how many rows there will be, and the run checks it.
- (void)standinExpectRowsOf:(MPSGraphTensorData*)result {
  if (![self standinHasUnknownRows]) return;
  const ArrayType given = checked_cast<MPSGraphTensorData>(result, "data")->_view.type();
  REQUIRE(given.data_type == MPSDataTypeInt64 && !given.shape.empty(), kUnsupported,
          "nonzero indices in a result of " + given.describe());
  _resultTypes[0] = {{given.shape[0], _resultTypes[0].shape[1]}, given.data_type};
}

- (std::shared_ptr<Remote>)standinGraph {
  REQUIRE(![self standinHasUnknownRows], kUnsupported, "an executable's shape depends on data");
  std::shared_ptr<Remote> graph = _graph.lock();
  REQUIRE(graph, "B75", "an executable was used after its graph was freed");
  return graph;
}

- (void)serializeToMPSGraphPackageAtURL:(NSURL*)url
                             descriptor:(MPSGraphExecutableSerializationDescriptor*)descriptor {
  auto graph = [self standinGraph];
  REQUIRE(!descriptor.append, kUnsupported, "appending to a package");
  call_server("save",
              {_remote->key, to_value(checked_cast<NSURL>(url, "the URL").path),
               descriptor.deploymentPlatform, to_value(descriptor.minimumDeploymentTarget)});
}

- (void)specializeWithDevice:(MPSGraphDevice*)device
                  inputTypes:(NSArray<MPSGraphType*>*)types
       compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  [self standinGraph];
  std::vector<ArrayType> given;
  for (MPSGraphShapedType* type in types)
    given.push_back(ArrayType::checked(type.shape, type.dataType));
  REQUIRE(given == _inputTypes, "B13", "specialised for types other than the compiled ones");
}

- (NSArray<MPSGraphShapedType*>*)getOutputTypesWithDevice:(MPSGraphDevice*)device
                                               inputTypes:(NSArray<MPSGraphType*>*)types
                                    compilationDescriptor:
                                        (MPSGraphCompilationDescriptor*)descriptor {
  [self specializeWithDevice:device inputTypes:types compilationDescriptor:descriptor];
  NSMutableArray<MPSGraphShapedType*>* results = [NSMutableArray array];
  for (const ArrayType& type : _resultTypes) {
    [results addObject:[[MPSGraphShapedType alloc] initWithShape:type.boxed_shape()
                                                        dataType:type.data_type]];
  }
  return results;
}

// B73: every run that brings no results of its own gets the same ones.
- (DataArray)standinOwnResults {
  std::call_once(_ownResultsMade, [&] {
    NSMutableArray<MPSGraphTensorData*>* results = [NSMutableArray array];
    for (const ArrayType& type : _resultTypes) {
      MPSGraphTensorData* data = [MPSGraphTensorData new];
      data->_view = ArrayView(type);
      [results addObject:data];
    }
    _ownResults = results;
  });
  return _ownResults;
}

- (DataArray)encodeToCommandBuffer:(MPSCommandBuffer*)commands
                       inputsArray:(DataArray)inputs
                      resultsArray:(DataArray)givenResults
               executionDescriptor:(MPSGraphExecutableExecutionDescriptor*)descriptor {
  [root_of(checked_cast<MPSCommandBuffer>(commands, "the MPSCommandBuffer"))
      standinRequireIdle:"encoding a graph"];
  auto graph = [self standinGraph];
  DataArray results = [givenResults copy] ?: [self standinOwnResults];
  auto execution = std::make_shared<Execution>(
      Execution{_remote, graph, checked_views(inputs, _inputTypes, "B13", "input"),
                checked_views(results, _resultTypes, "B32", "result")});
  require_no_aliasing(execution->inputs, execution->results);
  count("encodes");

  EventList events = descriptor ? descriptor->_events : EventList();
  for (auto& [event, value] : events.waits) [commands encodeWaitForEvent:event value:value];
  append_with_swaps(commands, {[=] { execution->run(); }, [=] { execution->spoil(); }});
  for (auto& [event, value] : events.signals) [commands encodeSignalEvent:event value:value];
  add_handlers(commands, descriptor, execution, results);
  if (descriptor.waitUntilCompleted) {
    id<MTLCommandBuffer> last = commands.rootCommandBuffer;
    [commands commitAndContinue];
    [last waitUntilCompleted];
  }
  return results;
}

- (DataArray)standinRunOn:(id<MTLCommandQueue>)queue
                   inputs:(DataArray)inputs
                  results:(DataArray)results
               descriptor:(MPSGraphExecutableExecutionDescriptor*)descriptor
                     wait:(BOOL)wait {
  MPSCommandBuffer* commands = [MPSCommandBuffer commandBufferFromCommandQueue:queue];
  results = [self encodeToCommandBuffer:commands
                            inputsArray:inputs
                           resultsArray:results
                    executionDescriptor:descriptor];
  [commands commit];
  if (wait) [commands waitUntilCompleted];
  return results;
}

- (DataArray)runWithMTLCommandQueue:(id<MTLCommandQueue>)queue
                        inputsArray:(DataArray)inputs
                       resultsArray:(DataArray)results
                executionDescriptor:(MPSGraphExecutableExecutionDescriptor*)descriptor {
  return [self standinRunOn:queue inputs:inputs results:results descriptor:descriptor wait:YES];
}

- (DataArray)runAsyncWithMTLCommandQueue:(id<MTLCommandQueue>)queue
                             inputsArray:(DataArray)inputs
                            resultsArray:(DataArray)results
                     executionDescriptor:(MPSGraphExecutableExecutionDescriptor*)descriptor {
  return [self standinRunOn:queue inputs:inputs results:results descriptor:descriptor wait:NO];
}
@end
