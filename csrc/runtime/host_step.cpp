#include "runtime/host_step.h"

#include "passes/program.h"
#include "runtime/region.h"

namespace mg {
namespace {

Graph lowered_for_cpu(const Graph& graph) {
  const SupportsOp supports_op = [](const Node& node, const std::vector<TensorType>& inputs) {
    return cpu_context().device.supports_op(node, inputs);
  };
  return lower(graph, supports_op, {}).graph;
}

class HostStep final : public Step {
 public:
  HostStep(Device& device, const Graph& graph, const CompileOptions& options)
      : device_(device), region_(cpu_context(), lowered_for_cpu(graph), options) {
    for (const Value value : graph.parameters) input_bytes_.push_back(graph.type(value).nbytes());
    for (const Value value : graph.results) output_bytes_.push_back(graph.type(value).nbytes());
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    run(encoder, inputs, outputs, nullptr);
  }

  std::vector<StepTime> profile(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    std::vector<StepTime> times;
    run(encoder, inputs, outputs, &times);
    for (StepTime& time : times) time.label = "on the host: " + time.label;
    return times;
  }

  size_t resident_bytes() const override { return region_.resident_bytes; }

 private:
  void run(Encoder& encoder, Bindings inputs, Bindings outputs,
           std::vector<StepTime>* times) const {
    // With a command buffer to commit, the wait also covers what others have put on the queue.
    encoder.handle();
    finish(encoder);

    std::vector<BufferPtr> leases;
    const auto cpu_encoder = cpu_context().side_stream->make_encoder();
    Execution execution{cpu_context(), *cpu_encoder, leases, times};
    std::vector<Binding> reads(inputs.begin(), inputs.end()),
        writes(outputs.begin(), outputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].memory->host) continue;
      reads[i] = execution.lease(input_bytes_[i]);
      device_.download(reads[i].memory->host, inputs[i], input_bytes_[i]);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].memory->host) writes[i] = execution.lease(output_bytes_[i]);
    }
    region_.encode(execution, reads, writes);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].memory->host) continue;
      device_.upload(outputs[i], writes[i].memory->host, output_bytes_[i]);
    }
  }

  Device& device_;
  const Region region_;
  std::vector<size_t> input_bytes_, output_bytes_;
};

}  // namespace

std::unique_ptr<Step> make_host_step(Device& device, const Graph& graph,
                                     const CompileOptions& options) {
  return std::make_unique<HostStep>(device, graph, options);
}

}  // namespace mg
