// The axes that one loop walks, and how an access over them passes through a view.
#pragma once

#include <optional>

#include "loops/fusion.h"

namespace mg {

// A tensor of `shape` whose element at coordinates c is element offset + sum(c[d] * strides[d]) of
// another, counted in C order.
struct View {
  Shape shape;
  int64_t offset = 0;
  Ints strides;

  bool is_contiguous() const;
};

bool has_access(const Instruction& instruction);
// Joins neighbouring axes wherever every access allows.
void merge_axes(Loop& loop);

// Accesses have one stride per axis, in the order in which the axes were made. Axes are added and
// split as fusion goes on, and an older access stays valid: `update` gives it the new strides.
class LoopSpace {
 public:
  // One axis for each extent above 1.
  explicit LoopSpace(const Shape& shape = {});

  size_t axis_count() const { return axes_.size(); }
  int64_t size() const;
  int64_t row_length() const;  // 1 without a row
  bool has_row() const { return row_length() > 1; }

  // Walks a tensor of the constructor's shape. Valid until the space changes.
  Access identity() const;
  void update(Access& access) const;
  // What `access`, which addresses the view, addresses beneath it. Splits axes where that makes
  // the answer strided; nothing if it cannot be.
  std::optional<Access> through(Access access, const View& view);

  // How often the loop meets each element that it accesses.
  int64_t repeats(Access access) const;
  // Whether the access is the same all along the row, and differs from row to row.
  bool is_once_per_row(Access access) const;
  // These need a space without a row. The first makes it of the axes where `access` stands still.
  void adopt_row(Access access);
  void add_row(int64_t length);
  // For an access that is once per row: the same with the row as a last axis of the tensor.
  Access with_row(Access access) const;

  // Sets the loop's shape and row, and puts the strides of its accesses in their final order.
  void finish(Loop& loop, bool keeps_row) const;

 private:
  struct Axis {
    int64_t extent;
    bool in_row = false;
    size_t parent = 0;   // an axis split off another steps `factor` times as far
    int64_t factor = 0;  // 0 for one that was added
  };

  void split(size_t axis, int64_t inner_extent);

  std::vector<Axis> axes_;
  std::vector<size_t> order_;  // outermost first
};

}  // namespace mg
