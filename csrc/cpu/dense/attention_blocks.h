// What attention and its gradient share: blocks of queries, and the keys that each block needs.
#pragma once

#include <cmath>
#include <cstring>

#include "cpu/dense/attention_routines.h"
#include "cpu/dense/dense_kernel.h"
#include "ops/attention.h"
#include "passes/heads_inside.h"

namespace mg::cpu {

// The scores of a piece of keys stay in the first-level cache.
constexpr int64_t kKeysInPiece = 96;
// A mask's keys are skipped in whole chunks, but for those at the ends.
constexpr int64_t kKeysInChunk = 16;
constexpr int64_t kMostQueriesInBlock = 64;

// Hands out parts of scratch memory. One without memory only counts.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* part = memory_ ? as<T>(memory_ + size_) : nullptr;
    size_ += round_up(count * sizeof(T), 64);
    return part;
  }
  size_t size() const { return size_; }

 private:
  std::byte* memory_;
  size_t size_ = 0;
};

// A unit is one head of the keys and values, with the queries of all the heads that share it.
template <class T>
struct AttentionLayout {
  explicit AttentionLayout(const KernelRequest& request)
      : routines(MG_FOR_ACTIVE_ISA(attention_table<T>)()),
        form(request.node, input_types(request)),
        dtype(request.input_type(0).dtype),
        heads(request.input_type(0).shape[1]),
        queries(request.input_type(0).shape[2]),
        groups(request.input_type(1).shape[1]),
        keys(request.input_type(1).shape[2]),
        depth(request.input_type(1).shape[3]),
        width(request.input_type(2).shape[3]),
        padded_depth(round_up(depth, routines.lanes)),
        padded_width(round_up(width, routines.lanes)),
        units(request.input_type(0).shape[0] * groups),
        unit_rows(heads / groups * queries),
        stretch(queries < routines.most_columns ? unit_rows : queries),
        stretch_blocks(divide_up(stretch, routines.most_columns)),
        blocks(unit_rows / stretch * stretch_blocks),
        columns(std::min(routines.most_columns, round_up(stretch, routines.lanes))),
        scale(T(request.node.attrs.real("scale"))),
        floor(form.has_floor ? T(request.node.attrs.real("floor")) : T(NAN)),
        excluding(T(excluding_mask(dtype))),
        is_causal(request.node.attrs.flag("causal")),
        has_heads_inside(mg::has_heads_inside(request.node, 0)) {
    for (size_t i = 0; i < request.inputs.size(); ++i) {
      strides.push_back(broadcast_strides(request.input_type(i).shape, request.inputs[i].strides));
    }
  }

  static std::vector<TensorType> input_types(const KernelRequest& request) {
    std::vector<TensorType> types;
    for (size_t i = 0; i < request.inputs.size(); ++i) types.push_back(request.input_type(i));
    return types;
  }

  // Among the rows of its unit.
  Range rows_of(int64_t block) const {
    const Range rows = part_of(stretch, block % stretch_blocks, stretch_blocks, routines.lanes);
    return {block / stretch_blocks * stretch + rows.begin, rows.size};
  }

  const AttentionRoutines<T>& routines;
  AttentionForm form;
  DType dtype;
  int64_t heads, queries, groups, keys, depth, width, padded_depth, padded_width, units, unit_rows;
  // No block crosses the end of a stretch, which is a head or, if those are short, a unit.
  int64_t stretch, stretch_blocks, blocks;
  int64_t columns;  // the most that a block has, in whole vectors
  T scale, floor, excluding;
  bool is_causal;
  bool has_heads_inside;      // in the first output
  std::vector<Ints> strides;  // by input
};

// One thread's view of the block that it works on.
template <class T>
class QueryBlock {
 public:
  // With `is_reread`, keys and values are copied side by side, where the caches hold them better.
  QueryBlock(const AttentionLayout<T>& layout, Inputs inputs, Carver& carver, bool is_reread)
      : layout_(layout), inputs_(inputs), item_bytes_(itemsize(layout.dtype)) {
    for (size_t i : {AttentionForm::kKey, AttentionForm::kValue}) {
      const int64_t padded = padded_length(i), stride = layout.strides[i][2];
      const bool is_copied =
          !is_direct(i, length(i)) || padded != length(i) || (is_reread && stride != padded);
      if (is_copied) copies_[i - 1] = carver.take<T>(layout.keys * padded);
    }
    const int64_t chunks = divide_up(layout.keys, kKeysInChunk);
    pieces_ = carver.take<Range>(chunks + 1);
    if (!layout.form.has_mask) return;
    is_needed_ = carver.take<char>(chunks + 1);
    if (!is_direct(AttentionForm::kMask, layout.keys)) {
      mask_copy_ = carver.take<T>(std::min(layout.columns, layout.unit_rows) * layout.keys);
    }
  }

  void select(int64_t unit, int64_t block) {
    const AttentionLayout<T>& l = layout_;
    if (unit != unit_) copied_ = {0, 0};
    unit_ = unit;
    const Range range = l.rows_of(block);
    bool is_as_before = range.size == rows;
    rows = range.size;
    columns = round_up(rows, l.routines.lanes);
    const int64_t first_row = unit * l.unit_rows + range.begin;
    batch_ = unit / l.groups;
    head_ = first_row / l.queries % l.heads;
    query_ = first_row % l.queries;
    const int64_t keys = l.keys, heads = l.heads, queries = l.queries;
    const bool is_causal = l.is_causal;
    const size_t input = l.form.counts_input();
    const int32_t* counts = l.form.has_counts ? as<int32_t>(inputs_[input]) : nullptr;
    const Rows of_counts = counts ? rows_of(input) : Rows{};
    const Rows of_mask = l.form.has_mask ? rows_of(AttentionForm::kMask) : Rows{};
    const Rows of_result = l.has_heads_inside ? Rows{batch_ * heads * queries, 1, heads}
                                              : Rows{batch_ * heads * queries, queries, 1};
    for_rows([&](int64_t i, int64_t head, int64_t query) {
      int64_t count = is_causal ? std::min(keys, query + 1) : keys;
      if (counts) count = std::clamp<int64_t>(counts[of_counts.at(head, query)], 0, count);
      const int64_t start = of_mask.at(head, query);
      is_as_before = is_as_before && count == counts_[i] && start == mask_offsets_[i];
      counts_[i] = count;
      mask_offsets_[i] = start;
      result_rows[i] = of_result.at(head, query);
    });
    if (!is_as_before) find_keys();
  }

  // Copies the block's rows of an input times `factor`, with zeros for padding and for the rows up
  // to `padded_rows`.
  void read_rows(size_t input, int64_t count, T factor, T* to, int64_t padded_rows) const {
    const int64_t stride = round_up(count, layout_.routines.lanes);
    for_rows([&](int64_t i, int64_t head, int64_t query) {
      const T* row = elements(input, offset(input, head, query), count, to + i * stride);
      layout_.routines.scale(row, count, factor, to + i * stride, true);
    });
    std::fill(to + rows * stride, to + padded_rows * stride, T{0});
  }

  // The same as the columns of `to`, whose rows are `columns` of the layout apart. `spare` has room
  // for the block. Columns past the last row repeat it.
  void read_columns(size_t input, int64_t count, T factor, T* to, T* spare) const {
    const int64_t padded = round_up(count, layout_.routines.lanes);
    const T* starts[kMostQueriesInBlock];
    const Rows of_input = rows_of(input);
    const T* direct = is_direct(input, count) ? as<T>(inputs_[input]) : nullptr;
    for_rows([&](int64_t i, int64_t head, int64_t query) {
      const int64_t start = of_input.at(head, query);
      starts[i] = direct ? direct + start : elements(input, start, count, spare + i * padded);
    });
    std::fill(starts + rows, starts + columns, starts[rows - 1]);
    layout_.routines.read_columns(starts, count, factor, {to, padded, columns, layout_.columns});
  }

  std::span<const Range> pieces() const { return {pieces_, piece_count_}; }
  // The rows of the keys or of the values from a piece on, in whole vectors.
  Matrix<T> rows_at(size_t input, Range piece) {
    if (!copies_[input - 1]) {
      return {as<T>(inputs_[input]) + offset(input, unit_ % layout_.groups, piece.begin),
              layout_.strides[input][2], 1};
    }
    copy_keys(piece);
    return {copies_[input - 1] + piece.begin * padded_length(input), padded_length(input), 1};
  }

  int64_t rows = 0, columns = 0;
  int64_t result_rows[kMostQueriesInBlock];  // among those of the first output
  Masking<T> masking = {};

 private:
  int64_t length(size_t input) const {
    return input == AttentionForm::kKey ? layout_.depth : layout_.width;
  }
  int64_t padded_length(size_t input) const {
    return input == AttentionForm::kKey ? layout_.padded_depth : layout_.padded_width;
  }

  template <class Body>
  __attribute__((always_inline)) void for_rows(const Body& body) const {
    const int64_t count = rows, queries = layout_.queries;
    for (int64_t i = 0, head = head_, query = query_; i < count; ++i) {
      body(i, head, query);
      if (++query == queries) query = 0, ++head;
    }
  }

  // Where the rows of one element of the batch are.
  struct Rows {
    int64_t first, head_step, row_step;

    int64_t at(int64_t head, int64_t row) const {
      return first + head * head_step + row * row_step;
    }
  };

  Rows rows_of(size_t input) const {
    const Ints& strides = layout_.strides[input];
    return {batch_ * strides[0], strides[1], strides[2]};
  }
  int64_t offset(size_t input, int64_t head, int64_t row) const {
    return rows_of(input).at(head, row);
  }

  bool is_direct(size_t input, int64_t count) const {
    return item_bytes_ == sizeof(T) && (count == 1 || layout_.strides[input][3] == 1);
  }

  // A row of an input as contiguous elements of T, in `spare` if it must be.
  const T* elements(size_t input, int64_t start, int64_t count, T* spare) const {
    const std::byte* row = inputs_[input] + start * item_bytes_;
    if (is_direct(input, count)) return as<T>(row);
    if constexpr (std::is_same_v<T, float>) {
      if (item_bytes_ == 2) {
        widen_(as<uint16_t>(row), count, layout_.dtype == DType::BFloat16, spare);
        return spare;
      }
    }
    for (int64_t i = 0; i < count; ++i) spare[i] = as<T>(row)[i * layout_.strides[input][3]];
    return spare;
  }

  void copy_keys(Range piece) {
    if (piece.begin < copied_.begin || piece.begin > copied_.begin + copied_.size) {
      copied_ = {piece.begin, 0};
    }
    const int64_t first = copied_.begin + copied_.size, count = piece.begin + piece.size - first;
    if (count <= 0) return;
    copied_.size += count;
    for (size_t input : {AttentionForm::kKey, AttentionForm::kValue}) {
      if (!copies_[input - 1]) continue;
      const Ints& strides = layout_.strides[input];
      const int64_t stride = padded_length(input);
      const int64_t start = offset(input, unit_ % layout_.groups, first);
      T* to = copies_[input - 1] + first * stride;
      if (item_bytes_ == sizeof(T)) {
        matrix_routines<T>().copy({as<T>(inputs_[input]) + start, strides[2], strides[3]},
                                  length(input), {to, count, stride, stride});
        continue;
      }
      for (int64_t i = 0; i < count; ++i, to += stride) {
        elements(input, start + i * strides[2], length(input), to);
        std::fill(to + length(input), to + stride, T{0});
      }
    }
  }

  void find_keys() {
    const AttentionLayout<T>& l = layout_;
    const auto [least, most] = std::minmax_element(counts_, counts_ + rows);
    std::fill(counts_ + rows, counts_ + columns, *most);
    masking = {l.form.has_mask ? mask_rows_ : nullptr, true, l.floor, counts_, *least};
    piece_count_ = 0;
    if (!l.form.has_mask) return add_pieces(0, *most);

    const int64_t chunks = divide_up(*most, kKeysInChunk);
    std::memset(is_needed_, 0, chunks + 1);
    bool has_blind = false, needs_all = false;
    for (int64_t i = 0; i < rows; ++i) {
      const bool repeats = i > 0 && mask_offsets_[i] == mask_offsets_[i - 1];
      masking.is_same_for_all &= repeats || i == 0;
      mask_rows_[i] = !mask_copy_ ? as<T>(inputs_[AttentionForm::kMask]) + mask_offsets_[i]
                      : repeats   ? mask_rows_[i - 1]
                                  : elements(AttentionForm::kMask, mask_offsets_[i], *most,
                                             mask_copy_ + i * l.keys);
      if (repeats && counts_[i] == counts_[i - 1]) continue;
      if (needs_all && counts_[i] > 0 && !(mask_rows_[i][0] <= l.excluding)) continue;
      has_blind |= !mark_needed(i);
      needs_all = next_chunk(0, chunks, 0) == chunks;
    }
    std::fill(mask_rows_ + rows, mask_rows_ + columns, mask_rows_[rows - 1]);
    // A query whose keys are all masked by finite values weighs them all.
    if (has_blind) return add_pieces(0, *most);
    for (int64_t chunk = 0; (chunk = next_chunk(chunk, chunks, 1)) < chunks;) {
      int64_t begin = chunk * kKeysInChunk;
      chunk = next_chunk(chunk, chunks, 0);
      int64_t end = std::min(chunk * kKeysInChunk, *most);
      while (!is_seen(begin)) ++begin;
      while (!is_seen(end - 1)) --end;
      add_pieces(begin, end);
    }
  }

  int64_t next_chunk(int64_t from, int64_t end, char is_needed) const {
    const void* found = std::memchr(is_needed_ + from, is_needed, end - from);
    return found ? static_cast<const char*>(found) - is_needed_ : end;
  }

  // Whether the query sees any key.
  bool mark_needed(int64_t i) {
    const int64_t count = counts_[i], chunks = divide_up(count, kKeysInChunk);
    const auto next_seen = [&](int64_t from) {
      const T* row = mask_rows_[i];
      if (from >= count || !(row[from] <= layout_.excluding)) return from;
      return layout_.routines.first_above(row, from, count, layout_.excluding);
    };
    int64_t key = next_seen(0);
    if (key >= count) return false;
    while (key < count) {
      is_needed_[key / kKeysInChunk] = 1;
      key = next_seen(next_chunk(key / kKeysInChunk, chunks, 0) * kKeysInChunk);
    }
    return true;
  }

  bool is_seen(int64_t key) const {
    for (int64_t i = rows; i-- > 0;) {
      if (key < counts_[i] && !(mask_rows_[i][key] <= layout_.excluding)) return true;
    }
    return false;
  }

  void add_pieces(int64_t begin, int64_t end) {
    const int64_t count = divide_up(end - begin, kKeysInPiece);
    for (int64_t i = 0; i < count; ++i) {
      const Range part = part_of(end - begin, i, count, kKeysInChunk);
      pieces_[piece_count_++] = {begin + part.begin, part.size};
    }
  }

  const AttentionLayout<T>& layout_;
  Inputs inputs_;
  const int64_t item_bytes_;
  decltype(&baseline::widen_row) const widen_ = MG_FOR_ACTIVE_ISA(widen_row);
  int64_t unit_ = -1, batch_ = 0, head_ = 0, query_ = 0;  // the last two of the first row
  int64_t counts_[kMostQueriesInBlock], mask_offsets_[kMostQueriesInBlock];
  const T* mask_rows_[kMostQueriesInBlock];
  T *copies_[2] = {}, *mask_copy_ = nullptr;
  Range copied_ = {0, 0};
  char* is_needed_ = nullptr;  // by chunk
  Range* pieces_;
  size_t piece_count_ = 0;
};

}  // namespace mg::cpu
