#include "loops/loop_space.h"

#include <algorithm>

namespace mg {
namespace {

// The same view with as few axes as possible.
View coalesced(const View& view) {
  View out{{}, view.offset, {}};
  for (size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] == 1) continue;
    if (!out.shape.empty() && out.strides.back() == view.strides[d] * view.shape[d]) {
      out.shape.back() *= view.shape[d];
      out.strides.back() = view.strides[d];
    } else {
      out.shape.push_back(view.shape[d]);
      out.strides.push_back(view.strides[d]);
    }
  }
  return out;
}

Ints coordinates(int64_t position, const Shape& shape) {
  Ints out(shape.size());
  for (size_t d = shape.size(); d-- > 0; position /= shape[d]) out[d] = position % shape[d];
  return out;
}

void mark_per_row(Loop& loop) {
  for (Instruction& instruction : loop.code) {
    const Ints& strides = instruction.access.strides;
    if (has_access(instruction)) {
      instruction.per_row = std::all_of(strides.begin() + loop.row_axis, strides.end(),
                                        [](int64_t stride) { return stride == 0; });
    } else {
      instruction.per_row = instruction.kind == Instruction::Kind::Reduce ||
                            std::all_of(instruction.arguments.begin(), instruction.arguments.end(),
                                        [&](int argument) { return loop.code[argument].per_row; });
    }
  }
}

}  // namespace

bool has_access(const Instruction& instruction) {
  using Kind = Instruction::Kind;
  return instruction.kind == Kind::Load || instruction.kind == Kind::Index ||
         instruction.kind == Kind::Store;
}

void merge_axes(Loop& loop) {
  for (size_t inner = loop.shape.size(); inner-- > 1;) {
    const auto continues = [&](const Instruction& instruction) {
      const Ints& strides = instruction.access.strides;
      return !has_access(instruction) || strides[inner - 1] == strides[inner] * loop.shape[inner];
    };
    if (inner == loop.row_axis || !std::all_of(loop.code.begin(), loop.code.end(), continues)) {
      continue;
    }
    for (Instruction& instruction : loop.code) {
      Ints& strides = instruction.access.strides;
      if (has_access(instruction)) strides.erase(strides.begin() + inner - 1);
    }
    loop.shape[inner] *= loop.shape[inner - 1];
    loop.shape.erase(loop.shape.begin() + inner - 1);
    loop.row_axis -= inner < loop.row_axis;
  }
}

bool View::is_contiguous() const {
  const View merged = coalesced(*this);
  return merged.strides.empty() || merged.strides == Ints{1};
}

LoopSpace::LoopSpace(const Shape& shape) {
  for (int64_t extent : shape) {
    if (extent == 1) continue;
    order_.push_back(axes_.size());
    axes_.push_back({extent});
  }
}

int64_t LoopSpace::size() const {
  int64_t size = 1;
  for (const Axis& axis : axes_) size *= axis.extent;
  return size;
}

int64_t LoopSpace::row_length() const {
  int64_t length = 1;
  for (const Axis& axis : axes_) length *= axis.in_row ? axis.extent : 1;
  return length;
}

Access LoopSpace::identity() const {
  Shape shape;
  for (const Axis& axis : axes_) shape.push_back(axis.extent);
  return {{}, 0, contiguous_strides(shape)};
}

void LoopSpace::update(Access& access) const {
  for (size_t k = access.strides.size(); k < axes_.size(); ++k) {
    const Axis& axis = axes_[k];
    access.strides.push_back(axis.factor ? access.strides[axis.parent] * axis.factor : 0);
  }
}

void LoopSpace::split(size_t axis, int64_t inner_extent) {
  order_.insert(std::find(order_.begin(), order_.end(), axis), axes_.size());
  axes_.push_back({axes_[axis].extent / inner_extent, axes_[axis].in_row, axis, inner_extent});
  axes_[axis].extent = inner_extent;
}

// Each loop axis moves the view's coordinates by a fixed step, provided that no coordinate ever
// leaves its range and carries into the next.
std::optional<Access> LoopSpace::through(Access access, const View& full_view) {
  const View view = coalesced(full_view);
  const size_t rank = view.shape.size();
  const Ints start = coordinates(access.offset, view.shape);
  Ints lowest = start, highest = start;
  Access out{access.value, view.offset, {}};
  for (size_t d = 0; d < rank; ++d) out.offset += start[d] * view.strides[d];

  for (size_t k = 0; k < axes_.size(); ++k) {
    update(access);
    Ints step = coordinates(access.offset + access.strides[k], view.shape);
    int64_t reach = axes_[k].extent;
    for (size_t d = 0; d < rank; ++d) {
      step[d] -= start[d];
      if (step[d] > 0) reach = std::min(reach, (view.shape[d] - 1 - start[d]) / step[d] + 1);
      if (step[d] < 0) reach = std::min(reach, start[d] / -step[d] + 1);
    }
    if (axes_[k].extent % reach != 0) return std::nullopt;
    if (reach < axes_[k].extent) split(k, reach);
    out.strides.push_back(0);
    for (size_t d = 0; d < rank; ++d) {
      (step[d] < 0 ? lowest : highest)[d] += step[d] * (reach - 1);
      if (lowest[d] < 0 || highest[d] >= view.shape[d]) return std::nullopt;
      out.strides.back() += step[d] * view.strides[d];
    }
  }
  return out;
}

int64_t LoopSpace::repeats(Access access) const {
  update(access);
  int64_t count = 1;
  for (size_t k = 0; k < axes_.size(); ++k) count *= access.strides[k] == 0 ? axes_[k].extent : 1;
  return count;
}

bool LoopSpace::is_once_per_row(Access access) const {
  update(access);
  for (size_t k = 0; k < axes_.size(); ++k) {
    if (axes_[k].in_row != (access.strides[k] == 0)) return false;
  }
  return true;
}

void LoopSpace::adopt_row(Access access) {
  update(access);
  for (size_t k = 0; k < axes_.size(); ++k) axes_[k].in_row = access.strides[k] == 0;
}

void LoopSpace::add_row(int64_t length) {
  order_.push_back(axes_.size());
  axes_.push_back({length, true});
}

Access LoopSpace::with_row(Access access) const {
  update(access);
  const int64_t length = row_length();
  access.offset *= length;
  int64_t stride = length;
  for (size_t k : order_) {
    access.strides[k] = axes_[k].in_row ? stride /= axes_[k].extent : access.strides[k] * length;
  }
  return access;
}

void LoopSpace::finish(Loop& loop, bool keeps_row) const {
  const auto in_row = [&](size_t k) { return keeps_row && axes_[k].in_row; };
  std::vector<size_t> order;
  for (bool row : {false, true}) {
    for (size_t k : order_) {
      if (in_row(k) == row) order.push_back(k);
    }
  }

  for (size_t k : order) {
    loop.shape.push_back(axes_[k].extent);
    loop.row_axis += !in_row(k);
  }
  for (Instruction& instruction : loop.code) {
    if (!has_access(instruction)) continue;
    update(instruction.access);
    Ints strides;
    for (size_t k : order) strides.push_back(instruction.access.strides[k]);
    instruction.access.strides = std::move(strides);
  }
  merge_axes(loop);
  if (loop.row_axis < loop.shape.size()) mark_per_row(loop);
}

}  // namespace mg
