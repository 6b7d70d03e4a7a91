// Buffers, and typed views of them.
#pragma once

#include "runtime/context.h"
#include "runtime/ticket.h"

namespace mg {

// Addresses. Two views of the same bytes overlap, whichever buffers they came through.
struct Span {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool is_empty() const { return begin == end; }
  bool overlaps(Span other) const {
    return begin < other.end && other.begin < end && !is_empty() && !other.is_empty();
  }
};

// Stands for all the bytes behind an object, apart from any address and any other object.
inline Span span_of_object(const void* object) {
  const uintptr_t key = reinterpret_cast<uintptr_t>(object) | uintptr_t{1} << 63;
  return {key, key + 1};
}

class Buffer;
struct Packing;  // runtime/packing.h
using BufferPtr = std::shared_ptr<Buffer>;

// A device's memory: pooled, or borrowed from an owner that it keeps alive.
class Buffer {
 public:
  // The contents are arbitrary. Raises MemoryError.
  static BufferPtr allocate(Context& context, size_t nbytes);
  // Host memory, as the CPU's.
  static BufferPtr borrow(void* data, size_t nbytes, std::shared_ptr<const void> owner);
  // Memory that the device has wrapped or made outside the pool, such as a texture.
  static BufferPtr adopt(Context& context, std::shared_ptr<Memory> memory,
                         std::shared_ptr<const void> owner);

  Buffer(Context& context, size_t nbytes) : context(context), nbytes(nbytes) {}
  Buffer(const Buffer&) = delete;
  ~Buffer();

  Memory* memory() const { return memory_; }  // null if it has no bytes

  bool is_pooled() const { return is_pooled_; }

  // The last run to write to it, if that wrote within `span` and may not have succeeded. A reader
  // shares its failure. These two need the lock.
  TicketPtr producer(Span span);
  void set_producer(TicketPtr ticket, Span span = {});
  // If false, producer() is null. It needs no lock.
  bool may_have_producer() const { return has_producer_; }

  Context& context;
  const size_t nbytes;
  bool is_texture = false;  // then it is copied whole, and only a custom kernel can bind it
  bool is_home = false;     // of a variable, whose address changes

 protected:
  void point_at(std::byte* host);

  Memory* memory_ = nullptr;

 private:
  std::shared_ptr<const void> owner_;  // outlives `held_`, which may wrap it
  std::shared_ptr<Memory> held_;
  Memory host_view_;
  bool is_pooled_ = false;
  std::atomic<bool> has_producer_ = false;
  TicketPtr producer_;
  Span produced_;
};

struct Array {
  BufferPtr buffer;
  size_t offset = 0;  // of the first element, in bytes
  TensorType type = {};
  Ints strides = {};  // in bytes; empty for C order
  bool readonly = false;
  // If set, `type` describes the memory, and this the values that the memory stands for.
  std::shared_ptr<const Packing> packing = {};

  static Array allocate(Context& context, TensorType type);

  Context& context() const { return buffer->context; }
  const TensorType& value_type() const;
  Binding binding() const;
  // Null if the host cannot address it, or it has no bytes.
  std::byte* host() const {
    const Memory* memory = buffer->memory();
    return memory && memory->host ? memory->host + offset : nullptr;
  }
  // Whether it is in C order and aligned, as a Step needs.
  bool is_bindable() const;
  Span span() const;
};

// How far the bytes of an array reach before its first element, and how many they are in all.
struct Reach {
  size_t before = 0;
  size_t nbytes = 0;
};
Reach reach_of(const TensorType& type, const Ints& strides);
// `strides`, or none if they amount to C order.
Ints unless_contiguous(const TensorType& type, Ints strides);

// The same memory as `context`'s, ready to bind, if that needs no copy.
std::optional<Array> share_with(Context& context, const Array& array);

}  // namespace mg
