#include "graph/gradient_parts.h"

#include <algorithm>
#include <map>

#include "graph/expr.h"

namespace mg {
namespace {

using Parts = std::vector<PartGradient>;

constexpr int64_t kLeastRatio = 8;  // of the whole's size to a small part's
constexpr size_t kManyParts = 4;

Expr plus(Expr total, Expr term) { return total ? widened(total) + widened(term) : term; }

// Blocks that follow one another along an axis, with zeros between them.
struct Row {
  void pad_to(int64_t position, Expr like, size_t axis) {
    Shape gap = like.shape();
    gap[axis] = position - end;
    if (gap[axis] > 0) blocks.push_back(full(like.builder(), {like.dtype(), gap}, 0));
    end = position;
  }

  Exprs blocks;
  int64_t end = 0;
};

// The sum of slices that agree before `axis`, spread to the whole's extents from there on.
Expr spread_slices(const Shape& whole, const Parts& slices, size_t axis) {
  Expr total;
  if (axis == whole.size()) {
    for (const PartGradient& slice : slices) total = plus(total, slice.grad);
    return total;
  }
  std::map<std::pair<int64_t, int64_t>, Parts> by_range;
  for (const PartGradient& slice : slices) {
    const int64_t start = slice.part.node().attrs.ints("starts")[axis];
    by_range[{start, start + slice.part.extent(axis)}].push_back(slice);
  }
  std::multimap<int64_t, Row> rows;  // by their ends; blocks that overlap go in different ones
  for (const auto& [range, group] : by_range) {
    const Expr block = spread_slices(whole, group, axis + 1);
    const bool fits = !rows.empty() && rows.begin()->first <= range.first;
    Row row = fits ? std::move(rows.extract(rows.begin()).mapped()) : Row{};
    row.pad_to(range.first, block, axis);
    row.blocks.push_back(block);
    row.end = range.second;
    rows.emplace(range.second, std::move(row));
  }
  for (auto& [end, row] : rows) {
    row.pad_to(whole[axis], row.blocks[0], axis);
    if (!std::ranges::all_of(row.blocks, is_half, &Expr::dtype)) {
      for (Expr& block : row.blocks) block = widened(block);
    }
    total = plus(total, concatenate(row.blocks, axis));
  }
  return total;
}

// Adds the takes along one axis to `total`, with one scatter for about each whole's worth of them.
Expr add_takes(Expr total, const Parts& takes, int64_t axis) {
  Shape flat = total.shape(), line(flat.size(), 1);
  flat[axis] = line[axis] = -1;
  for (size_t next = 0; next < takes.size();) {
    Exprs indices, grads;
    int64_t room = total.size();
    for (; next < takes.size() && takes[next].part.size() <= room; ++next) {
      room -= takes[next].part.size();
      indices.push_back(reshape(cast(takes[next].part.input(1), DType::Int32), line));
      grads.push_back(reshape(widened(takes[next].grad), flat));
    }
    const Expr updates = concatenate(grads, axis);
    const Expr places = broadcast_to(concatenate(indices, axis), updates.shape());
    total = scatter(total, places, updates, axis, "add");
  }
  return total;
}

}  // namespace

bool is_part(Expr x) {
  if ((!x.is("slice") && !x.is("take")) || x.size() == 0) return false;
  if (x.is("take")) return true;
  const Ints& steps = x.node().attrs.ints("steps");
  return std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step == 1; });
}

// Large slices that overlap do not wait, since all their gradients would have to be kept.
bool WaitingParts::add(Expr x, Expr grad) {
  const int64_t whole = x.input(0).size();
  if (x.size() * kLeastRatio > whole && (x.is("take") || sliced + x.size() > whole)) return false;
  if (x.is("slice")) sliced += x.size();
  parts.push_back({x, grad});
  return true;
}

Expr WaitingParts::gradient_of(Expr whole) const {
  if (parts.empty() || (parts.size() < kManyParts && sliced != whole.size())) return {};
  Parts slices;
  std::map<int64_t, Parts> takes;
  for (const PartGradient& one : parts) {
    (one.part.is("slice") ? slices : takes[one.part.node().attrs.integer("axis")]).push_back(one);
  }
  Expr total = slices.empty() ? full_like(whole, 0) : spread_slices(whole.shape(), slices, 0);
  for (const auto& [axis, group] : takes) total = add_takes(widened(total), group, axis);
  return total;
}

}  // namespace mg
