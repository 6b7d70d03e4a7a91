#include "runtime/transfer.h"

#include <algorithm>
#include <cstring>

namespace mg {
namespace {

constexpr size_t kLeastSharedCopy = 1 << 19;  // bytes, which the CPU's threads copy together

struct Axis {
  int64_t extent, to_stride, from_stride;
};

Ints byte_strides(const Array& array) {
  if (!array.strides.empty()) return array.strides;
  Ints strides = contiguous_strides(array.type.shape);
  for (int64_t& stride : strides) stride *= itemsize(array.type.dtype);
  return strides;
}

// At least two axes, outermost first, with neighbours merged where both sides allow.
std::vector<Axis> merged_axes(const Array& to, const Array& from) {
  const Ints to_strides = byte_strides(to), from_strides = byte_strides(from);
  std::vector<Axis> axes(2, Axis{1, 0, 0});
  for (size_t i = 0; i < to.type.rank(); ++i) {
    const Axis axis{to.type.shape[i], to_strides[i], from_strides[i]};
    if (axis.extent == 1) continue;
    Axis& outer = axes.back();
    if (outer.to_stride == axis.extent * axis.to_stride &&
        outer.from_stride == axis.extent * axis.from_stride) {
      outer = {outer.extent * axis.extent, axis.to_stride, axis.from_stride};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

template <size_t kItem>
void copy_plane(std::byte* to, const std::byte* from, Axis rows, Axis columns) {
  const bool is_dense = columns.to_stride == kItem && columns.from_stride == kItem;
  // Narrow bands keep a transposed side's cache lines in use.
  const int64_t band = is_dense || rows.extent == 1 ? columns.extent : 32;
  for (int64_t first = 0; first < columns.extent; first += band) {
    const int64_t count = std::min(band, columns.extent - first);
    for (int64_t row = 0; row < rows.extent; ++row) {
      std::byte* target = to + row * rows.to_stride + first * columns.to_stride;
      const std::byte* source = from + row * rows.from_stride + first * columns.from_stride;
      if (is_dense) {
        std::memcpy(target, source, count * kItem);
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(target + i * columns.to_stride, source + i * columns.from_stride, kItem);
      }
    }
  }
}

void copy_axes(std::byte* to, const std::byte* from, std::span<const Axis> axes, size_t item) {
  if (axes.size() == 2) {
    const auto copy = item == 1   ? copy_plane<1>
                      : item == 2 ? copy_plane<2>
                      : item == 4 ? copy_plane<4>
                      : item == 8 ? copy_plane<8>
                                  : copy_plane<kMaxItemsize>;
    return copy(to, from, axes[0], axes[1]);
  }
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    copy_axes(to + i * axes[0].to_stride, from + i * axes[0].from_stride, axes.subspan(1), item);
  }
}

// A host copy of all the bytes that a device's strided array reaches, viewed alike.
Array host_mirror(const Array& array) {
  const Reach reach = reach_of(array.type, array.strides);
  BufferPtr mirror = Buffer::allocate(cpu_context(), reach.nbytes);
  array.context().device.download(
      mirror->memory()->host, {array.buffer->memory(), array.offset - reach.before}, reach.nbytes);
  return {std::move(mirror), reach.before, array.type, array.strides};
}

void transfer_through(Context& context, const Array& to, const Array& from) {
  const Array staged = Array::allocate(context, from.type);
  transfer(staged, from);
  transfer(to, staged);
}

void transfer_texels(const Array& to, const Array& from) {
  const bool is_download = from.buffer->is_texture;
  Context& context = is_download ? from.context() : to.context();
  const Array staged = Array::allocate(context, from.type);
  if (!is_download) transfer(staged, from);
  const auto encoder = context.side_stream->make_encoder();
  if (is_download) {
    encoder->copy_from_texture(staged.binding(), *from.buffer->memory());
  } else {
    encoder->copy_to_texture(*to.buffer->memory(), staged.binding());
  }
  finish(*encoder);
  if (is_download) transfer(to, staged);
}

void transfer_dense(const Array& to, const Array& from) {
  const size_t nbytes = to.type.nbytes();
  Context& context = to.context();
  if (to.host() && from.host()) {
    const uintptr_t a = reinterpret_cast<uintptr_t>(to.host());
    const uintptr_t b = reinterpret_cast<uintptr_t>(from.host());
    if (nbytes >= kLeastSharedCopy && context.is_cpu && from.context().is_cpu &&
        std::max(a, b) - std::min(a, b) >= nbytes) {
      return context.side_stream->make_encoder()->copy(to.binding(), from.binding(), nbytes);
    }
    std::memmove(to.host(), from.host(), nbytes);
  } else if (from.host()) {
    context.device.upload(to.binding(), from.host(), nbytes);
  } else if (to.host()) {
    from.context().device.download(to.host(), from.binding(), nbytes);
  } else if (&context != &from.context()) {
    transfer_through(cpu_context(), to, from);
  } else if (to.span().overlaps(from.span())) {
    transfer_through(context, to, from);
  } else {
    const auto encoder = context.side_stream->make_encoder();
    encoder->copy(to.binding(), from.binding(), nbytes);
    finish(*encoder);
  }
}

}  // namespace

void transfer(const Array& to, const Array& from) {
  to.context().check_usable();
  from.context().check_usable();
  if (to.type.size() == 0) return;
  if (to.buffer->is_texture || from.buffer->is_texture) {
    transfer_texels(to, from);
  } else if (to.strides.empty() && from.strides.empty()) {
    transfer_dense(to, from);
  } else if (!from.strides.empty() && !from.host()) {
    transfer(to, host_mirror(from));
  } else if (!to.strides.empty() && !to.host()) {
    const Array mirror = host_mirror(to);
    transfer(mirror, from);
    to.context().device.upload({to.buffer->memory(), to.offset - mirror.offset},
                               mirror.buffer->memory()->host, mirror.buffer->nbytes);
  } else if (!to.host() || !from.host() || to.span().overlaps(from.span())) {
    transfer_through(cpu_context(), to, from);
  } else {
    copy_axes(to.host(), from.host(), merged_axes(to, from), itemsize(to.type.dtype));
  }
}

}  // namespace mg
