#include "runtime/array.h"

#include "runtime/packing.h"

namespace mg {
namespace {

// A tiny result on the CPU costs one allocation and no lock.
class InlineBuffer : public Buffer {
 public:
  static constexpr size_t kCapacity = 256;
  static constexpr size_t kAlignment = 64;

  InlineBuffer(Context& context, size_t nbytes) : Buffer(context, nbytes) {
    point_at(storage_ + (-reinterpret_cast<uintptr_t>(storage_) & (kAlignment - 1)));
  }

 private:
  std::byte storage_[kCapacity + kAlignment];
};

}  // namespace

BufferPtr Buffer::allocate(Context& context, size_t nbytes) {
  if (context.is_cpu && nbytes <= InlineBuffer::kCapacity) {
    return std::make_shared<InlineBuffer>(context, nbytes);
  }
  context.check_usable();
  auto buffer = std::make_shared<Buffer>(context, nbytes);
  if (nbytes > 0) {
    buffer->held_ = context.pool.take(nbytes);
    buffer->memory_ = buffer->held_.get();
    buffer->is_pooled_ = true;
  }
  return buffer;
}

BufferPtr Buffer::borrow(void* data, size_t nbytes, std::shared_ptr<const void> owner) {
  auto buffer = std::make_shared<Buffer>(cpu_context(), nbytes);
  buffer->owner_ = std::move(owner);
  buffer->point_at(static_cast<std::byte*>(data));
  return buffer;
}

BufferPtr Buffer::adopt(Context& context, std::shared_ptr<Memory> memory,
                        std::shared_ptr<const void> owner) {
  auto buffer = std::make_shared<Buffer>(context, memory->nbytes);
  buffer->owner_ = std::move(owner);
  buffer->held_ = std::move(memory);
  buffer->memory_ = buffer->held_.get();
  return buffer;
}

Buffer::~Buffer() {
  if (!held_) return;
  if (context.is_lost()) {
    new std::shared_ptr<Memory>(std::move(held_));  // the driver must not be called after a fork
  } else if (is_pooled_) {
    context.pool.give_back(std::move(held_));
  }
}

void Buffer::point_at(std::byte* host) {
  if (nbytes == 0) return;
  host_view_.nbytes = nbytes;
  host_view_.handle = host_view_.host = host;
  memory_ = &host_view_;
}

TicketPtr Buffer::producer(Span span) {
  if (producer_ && producer_->is_done() && !producer_->failure()) set_producer(nullptr);
  return span.is_empty() || span.overlaps(produced_) ? producer_ : nullptr;
}

void Buffer::set_producer(TicketPtr ticket, Span span) {
  produced_ = span;
  producer_ = std::move(ticket);
  has_producer_ = producer_ != nullptr;
}

Array Array::allocate(Context& context, TensorType type) {
  BufferPtr buffer = Buffer::allocate(context, type.nbytes());
  return {std::move(buffer), 0, std::move(type)};
}

const TensorType& Array::value_type() const { return packing ? packing->values : type; }

Binding Array::binding() const {
  return type.size() == 0 ? Binding{} : Binding{buffer->memory(), offset};
}

bool Array::is_bindable() const {
  // Only the low bits count, and those are zero in a handle that is an object.
  const Memory* memory = buffer->memory();
  const void* base = !memory ? nullptr : memory->host ? memory->host : memory->handle;
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset;
  return strides.empty() && address % itemsize(type.dtype) == 0;
}

Span Array::span() const {
  const Reach reach = reach_of(type, strides);
  if (reach.nbytes == 0) return {};
  if (buffer->is_home) return span_of_object(buffer.get());
  const Memory& memory = *buffer->memory();
  if (!memory.host && context().device.kind != "cuda") return span_of_object(memory.handle);
  const auto base = reinterpret_cast<uintptr_t>(memory.host ? memory.host : memory.handle);
  const uintptr_t begin = base + offset - reach.before;
  return {begin, begin + reach.nbytes};
}

Reach reach_of(const TensorType& type, const Ints& strides) {
  if (strides.empty() || type.size() == 0) return {0, type.nbytes()};
  Reach reach{0, itemsize(type.dtype)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t distance = (type.shape[axis] - 1) * strides[axis];
    if (distance < 0) reach.before += -distance;
    reach.nbytes += distance < 0 ? -distance : distance;
  }
  return reach;
}

Ints unless_contiguous(const TensorType& type, Ints strides) {
  if (type.size() == 0) return {};
  int64_t expected = itemsize(type.dtype);
  for (size_t axis = strides.size(); axis-- > 0;) {
    if (type.shape[axis] != 1 && strides[axis] != expected) return strides;
    expected *= type.shape[axis];
  }
  return {};
}

std::optional<Array> share_with(Context& context, const Array& array) {
  context.check_usable();
  array.context().check_usable();
  if (!array.is_bindable()) return {};
  if (&array.context() == &context) return array;
  const size_t nbytes = array.type.nbytes();
  if (nbytes == 0) return Array{Buffer::allocate(context, 0), 0, array.type, {}, array.readonly};
  if (!array.host()) return {};
  auto memory = context.device.wrap_host(array.host(), nbytes);
  if (!memory) return {};
  BufferPtr buffer = Buffer::adopt(context, std::move(memory), array.buffer);
  return Array{std::move(buffer), 0, array.type, {}, array.readonly};
}

}  // namespace mg
