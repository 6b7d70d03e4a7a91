// Finds the Mac's GPUs, and presents each as a Device.
#include <cstring>

#include "metal/argwhere.h"
#include "metal/backend.h"
#include "metal/executable.h"
#include "metal/kernel.h"
#include "metal/products_quantized.h"
#include "metal/support.h"

namespace mg::metal {
namespace {

// The default comes first. Either way of asking can come back empty-handed (B101).
NSArray<id<MTLDevice>>* usable_devices() {
  NSMutableArray<id<MTLDevice>>* devices = [NSMutableArray array];
  id<MTLDevice> preferred = MTLCreateSystemDefaultDevice();
  if (preferred && MPSSupportsMTLDevice(preferred)) [devices addObject:preferred];
  for (id<MTLDevice> device in MTLCopyAllDevices()) {
    const bool is_listed = preferred && device.registryID == preferred.registryID;
    if (!is_listed && MPSSupportsMTLDevice(device)) [devices addObject:device];
  }
  return devices;
}

MacOS running_macos() {
  if (@available(macOS 26.0, *)) return MacOS::From26;
  if (@available(macOS 15.0, *)) return MacOS::From15;
  return MacOS::From14;
}

class MetalDevice final : public Device {
 public:
  MetalDevice(id<MTLDevice> native, int position) : native_(native), macos_(running_macos()) {
    kind = "metal";
    index = position;
    name = to_text(native.name);
    memory_bytes = native.recommendedMaxWorkingSetSize;
  }

  std::shared_ptr<Memory> allocate(size_t nbytes) override {
    return guarded([&] { return buffer_memory(new_buffer(native_, nbytes), nbytes); });
  }
  std::shared_ptr<Memory> wrap_host(void* data, size_t nbytes) override {
    return guarded([&] { return host_memory(native_, data, nbytes); });
  }
  std::shared_ptr<Memory> wrap_handle(void* handle, size_t nbytes) override {
    return guarded([&] { return foreign_buffer(native_, handle, nbytes); });
  }

  void upload(Binding to, const void* from, size_t nbytes) override {
    if (nbytes == 0 || to.memory->host) return Device::upload(to, from, nbytes);
    const auto staged = allocate(nbytes);
    std::memcpy(staged->host, from, nbytes);
    copy_now(to, {staged.get()}, nbytes);
  }
  void download(void* to, Binding from, size_t nbytes) override {
    if (nbytes == 0 || from.memory->host) return Device::download(to, from, nbytes);
    const auto staged = allocate(nbytes);
    copy_now({staged.get()}, from, nbytes);
    std::memcpy(to, staged->host, nbytes);
  }

  std::unique_ptr<Stream> make_stream(void* native) override {
    return guarded([&] { return new_stream(native_, native); });
  }
  std::unique_ptr<NativeEvent> make_event() override {
    return guarded([&] { return new_event(native_); });
  }

  bool supports_op(const Node& node, const std::vector<TensorType>& inputs) const override {
    return metal::supports_op(node, inputs, {macos_});
  }
  std::unique_ptr<Step> compile(const Graph& graph, const CompileOptions& options) override {
    if (graph.producer(graph.results[0]).is("put")) {
      return guarded([&] { return put_step(native_, graph); });
    }
    if (graph.producer(graph.results[0]).is("quantized_matmul")) {
      return compile_kernel(quantized_matmul_launch(graph), options);
    }
    if (graph.producer(graph.results[0]).is("argwhere")) {
      return guarded([&] { return argwhere_step(graph); });
    }
    return guarded([&] { return graph_step(native_, graph, options, macos_); });
  }
  std::unique_ptr<Step> compile_kernel(const KernelLaunch& launch,
                                       const CompileOptions& options) override {
    return guarded([&] { return kernel_step(native_, launch, options); });
  }
  Ints export_package(const Graph& graph, const CompileOptions& options,
                      const PackageOptions& package) override {
    return guarded([&] { return write_package(native_, graph, options, package); });
  }

  bool has_textures() const override { return true; }
  std::shared_ptr<Memory> make_texture(const TextureDescriptor& descriptor, Binding over,
                                       size_t row_bytes) override {
    return guarded([&] { return new_texture(native_, descriptor, over, row_bytes); });
  }
  std::shared_ptr<Memory> wrap_texture(void* handle, const TextureDescriptor& descriptor) override {
    return guarded([&] { return foreign_texture(native_, handle, descriptor); });
  }
  size_t texture_alignment(const TextureDescriptor& descriptor) const override {
    return guarded([&] { return linear_alignment(native_, descriptor); });
  }

 private:
  // Only another library's memory comes here. A queue of its own cannot be held up by an event.
  void copy_now(Binding to, Binding from, size_t nbytes) {
    const auto encoder = make_stream(nullptr)->make_encoder();
    encoder->copy(to, from, nbytes);
    for (const auto fence = encoder->commit(); !fence->wait(1.0);) {
    }
  }

  id<MTLDevice> native_;
  MacOS macos_;
};

int device_count(std::string& why) {
  const int count = guarded([] { return static_cast<int>(usable_devices().count); });
  if (count == 0) why = "this process can reach no GPU that runs Metal Performance Shaders";
  return count;
}

std::unique_ptr<Device> open_device(int index) {
  return guarded([&] {
    NSArray<id<MTLDevice>>* devices = usable_devices();
    if (index < 0 || static_cast<size_t>(index) >= devices.count) {
      fail(ErrorKind::Device, "there is no Metal device ", index);
    }
    return std::make_unique<MetalDevice>(devices[index], index);
  });
}

}  // namespace

Backend backend() { return {"metal", device_count, open_device}; }

}  // namespace mg::metal
