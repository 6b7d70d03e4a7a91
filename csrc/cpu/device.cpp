// The CPU as a device. Its work runs at once, in the thread that encodes it.
#include <unistd.h>

#include "cpu/backend.h"
#include "cpu/isa.h"
#include "cpu/memory.h"
#include "cpu/ops.h"
#include "cpu/plan.h"
#include "cpu/pool.h"
#include "cpu/put.h"

namespace mg::cpu {
namespace {

#ifdef __aarch64__
constexpr std::string_view kArchitecture = "arm64";
#elif defined(__x86_64__)
constexpr std::string_view kArchitecture = "x86-64";
#else
constexpr std::string_view kArchitecture = "generic";
#endif

class CpuEncoder final : public Encoder {
 public:
  void copy(Binding to, Binding from, size_t nbytes) override {
    if (nbytes > 0) copy_bytes(host_address(to), host_address(from), nbytes);
  }
  std::unique_ptr<Fence> commit() override { return nullptr; }
};

class CpuStream final : public Stream {
 public:
  std::unique_ptr<Encoder> make_encoder(void* native) override {
    if (native) fail(ErrorKind::Value, "the CPU has no native command buffers");
    return std::make_unique<CpuEncoder>();
  }
};

class CpuDevice final : public Device {
 public:
  CpuDevice() {
    kind = "cpu";
    name = text(kArchitecture, " (", isa_name(active_isa()), "), ", thread_count(),
                thread_count() == 1 ? " thread" : " threads");
    const long pages = sysconf(_SC_PHYS_PAGES);
    if (pages > 0) memory_bytes = size_t(pages) * sysconf(_SC_PAGESIZE);
  }

  std::shared_ptr<Memory> allocate(size_t nbytes) override {
    return std::make_shared<HostBlock>(nbytes);
  }

  std::shared_ptr<Memory> wrap_host(void* data, size_t nbytes) override {
    auto memory = std::make_shared<Memory>();
    memory->nbytes = nbytes;
    memory->handle = memory->host = static_cast<std::byte*>(data);
    return memory;
  }

  std::shared_ptr<Memory> wrap_handle(void* handle, size_t nbytes) override {
    return wrap_host(handle, nbytes);
  }

  std::unique_ptr<Stream> make_stream(void* native) override {
    if (native) fail(ErrorKind::Value, "the CPU has no native queues");
    return std::make_unique<CpuStream>();
  }

  bool supports_op(const Node& node, const std::vector<TensorType>& inputs) const override {
    const CpuOp* op = find_cpu_op(node.name());
    return op && op->supports(node, inputs);
  }

  std::unique_ptr<Step> compile(const Graph& graph, const CompileOptions& options) override {
    if (graph.producer(graph.results[0]).is("put")) return make_put(graph);
    return make_plan(graph, options);
  }
};

}  // namespace

Backend backend() {
  return {"cpu", [](std::string&) { return 1; },
          [](int) -> std::unique_ptr<Device> { return std::make_unique<CpuDevice>(); }};
}

}  // namespace mg::cpu
