#include "cuda/backend.h"

#include "cuda/compile.h"
#include "cuda/compiler.h"
#include "cuda/op_table.h"
#include "cuda/stream.h"

namespace mg::cuda {
namespace {

constexpr int kOldestDriver = 13000;  // CUDA 13.0, which NVRTC's output needs

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int ordinal) : gpu_(ordinal) {
    kind = "cuda";
    index = ordinal;
    name = gpu_.name;
    memory_bytes = gpu_.memory_bytes;
  }

  std::shared_ptr<Memory> allocate(size_t nbytes) override {
    return std::make_shared<Allocation>(gpu_, nbytes);
  }

  std::shared_ptr<Memory> wrap_host(void*, size_t) override { return nullptr; }

  std::shared_ptr<Memory> wrap_handle(void* handle, size_t nbytes) override {
    // A kernel that met a wrong address would spoil the context for every library.
    if (!gpu_.can_address(reinterpret_cast<Address>(handle))) {
      fail(ErrorKind::Value, "the handle is not an address that cuda:", index, " can use");
    }
    auto memory = std::make_shared<Memory>();
    memory->handle = handle;
    memory->nbytes = nbytes;
    return memory;
  }

  void upload(Binding to, const void* from, size_t nbytes) override {
    copy_to_device(gpu_, address_of(to), from, nbytes);
  }

  void download(void* to, Binding from, size_t nbytes) override {
    copy_to_host(gpu_, to, address_of(from), nbytes);
  }

  std::unique_ptr<Stream> make_stream(void* native) override {
    return cuda::make_stream(gpu_, native);
  }

  bool supports_op(const Node& node, const std::vector<TensorType>& inputs) const override {
    return cuda::supports_op(gpu_, node, inputs);
  }

  std::unique_ptr<Step> compile(const Graph& graph, const CompileOptions& options) override {
    if (graph.producer(graph.results[0]).is("put")) return compile_put(gpu_, graph);
    return cuda::compile(gpu_, graph, options);
  }

  std::unique_ptr<Step> compile_kernel(const KernelLaunch& launch, const CompileOptions&) override {
    return cuda::compile_kernel(gpu_, launch);
  }

 private:
  const Gpu gpu_;
};

// A GPU that could run nothing does not count, so it never becomes the default device.
int device_count(std::string& why) {
  try {
    int version = 0, count = 0;
    driver().init(0);
    driver().version(&version);
    if (version < kOldestDriver) {
      fail(ErrorKind::Device, "NVIDIA's driver supports CUDA ", version / 1000,
           ", and 13 is needed");
    }
    driver().device_count(&count);
    for (int index = 0; index < count; ++index) {
      const int architecture = architecture_of(index);
      if (target_for(architecture) != 0) continue;
      why = text("this NVRTC cannot compile for GPU ", index, ", of compute capability ",
                 architecture / 10, ".", architecture % 10,
                 "; CUDA_VISIBLE_DEVICES can leave that one out");
      return index;
    }
    return count;
  } catch (const Error& error) {
    why = error.what();
    return 0;
  }
}

std::unique_ptr<Device> open(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace

// Checking here, as the module loads, shows a misspelt op on machines without a GPU too.
Backend backend() {
  check_op_table();
  return {"cuda", device_count, open};
}

}  // namespace mg::cuda
