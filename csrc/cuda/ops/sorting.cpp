// Sorts and top-k, as stages that pass lines of (key, position) items on. See device/sorting.cu.
#include <algorithm>
#include <cmath>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/lines.h"

namespace mg::cuda {
namespace {

constexpr int64_t kTileBytes = 32 << 10;  // of the items in a block's shared memory
constexpr int64_t kItemsPerThread = 16;
constexpr int64_t kDigitBits = 8, kDigits = 1 << kDigitBits;
constexpr int64_t kFanOut = 16;              // of the tree of digit counts
constexpr int64_t kLongestUnselected = 128;  // shorter lines are sorted sooner than thinned out

class Sorter {
 public:
  Sorter(Planner& planner, const Lines& lines, const Order& order, int64_t kept, Ref values,
         Ref positions, Ref x)
      : planner_(planner),
        lines_(lines),
        order_(order),
        kept_(kept),
        key_bits_(order.known_bits ? order.known_bits : 8 * itemsize(order.dtype)),
        item_bytes_(key_bits_ > 32 ? 16 : 8),
        full_tile_(kTileBytes / item_bytes_),
        results_{values, positions, x},
        length_(lines.length) {}

  void run() {
    // Each selection leaves at most half of a full tile.
    while (2 * kept_ <= full_tile_ &&
           length_ > std::max(kLongestUnselected, 2 * power_of_two(kept_))) {
      select();
    }
    if (length_ <= full_tile_) return sort_in_blocks();
    sort_by_digits();
  }

 private:
  Source source(bool is_last) const {
    const DType dtype = order_.dtype;
    Source source = lines_.source();
    source.line("using Bits = u", 8 * itemsize(dtype), ";");
    source.line("using Key = u", item_bytes_ == 16 ? 64 : 32, ";").number("kKeyBits", key_bits_);
    source.number("kHasSign", !order_.known_bits && !is_unsigned(dtype));
    source.number("kInfinity", is_float(dtype) ? element_bits(INFINITY, dtype) : 0);
    source.number("kDescends", order_.is_descending).number("kKept", kept_);
    source.number("kCount", length_).number("kIsFirst", is_first_).number("kIsLast", is_last);
    return source.include("reduction").include("sorting");
  }

  // Every kernel starts with the members of a Stage.
  void launch(const Source& source, const char* entry, Grid grid, Ref to,
              std::vector<Ref> arguments = {}) {
    arguments.insert(arguments.begin(), {results_[0], results_[1], results_[2], to, items_});
    planner_.add_kernel(source, entry, grid, std::move(arguments));
  }

  Ref make_items(int64_t length) {
    return planner_.workspace(lines_.count() * length * item_bytes_);
  }

  void select() {
    const int64_t tile = std::min(full_tile_, power_of_two(length_));
    const int64_t tiles = divide_up(length_, tile);
    const int64_t threads = std::max<int64_t>(32, tile / kItemsPerThread);
    const int64_t left = (tiles - 1) * kept_ + std::min(kept_, length_ - (tiles - 1) * tile);
    Source code = source(false);
    code.number("kTile", tile).number("kThreads", threads).number("kLeft", left);
    const Ref to = make_items(left);
    launch(code.include("sorting_select"), "select_least",
           Grid::of_blocks(lines_.count() * tiles, threads), to);
    items_ = to;
    length_ = left;
    is_first_ = false;
  }

  // With few items in all, a thread takes fewer, so that more of them share the work.
  void sort_in_blocks() {
    const int64_t tile = power_of_two(length_);
    const bool is_small = lines_.count() * tile < resident_threads(planner_.gpu);
    const int64_t each = is_small ? kItemsPerThread / 2 : kItemsPerThread;
    const int64_t span = std::max(tile, 64 * each);
    Source code = source(true);
    code.number("kTile", tile).number("kSpan", span).number("kEach", each);
    launch(code.include("sorting_bitonic"), "sort_lines",
           Grid::of_blocks(divide_up(lines_.count(), span / tile), span / each), {});
  }

  void sort_by_digits() {
    const int64_t tiles = divide_up(length_, full_tile_), passes = divide_up(key_bits_, kDigitBits);
    int64_t levels = 1, nodes = tiles;
    for (int64_t width = tiles; width > kFanOut; ++levels)
      nodes += width = divide_up(width, kFanOut);
    const int64_t tree_bytes = lines_.count() * nodes * kDigits * sizeof(uint32_t);
    const Ref trees = planner_.workspace(levels > 1 ? passes * tree_bytes : tree_bytes);
    if (levels > 1) planner_.add_clear(trees, passes * tree_bytes);
    const Ref copies[] = {passes > 1 ? make_items(length_) : Ref{},
                          passes > 2 ? make_items(length_) : Ref{}};
    const Grid grid = Grid::of_blocks(lines_.count() * tiles, kDigits);
    for (int64_t pass = 0; pass < passes; ++pass) {
      Source code = source(pass + 1 == passes);
      code.number("kTile", full_tile_).number("kFanOut", kFanOut).number("kLevels", levels);
      code.number("kNodes", nodes).include("sorting_radix");
      const Ref tree = trees + (levels > 1 ? pass * tree_bytes : 0), to = copies[pass % 2];
      for (const char* entry : {"count_digits", "move_by_digits"}) {
        launch(code, entry, grid, to, {tree, Ref::number(pass * kDigitBits)});
      }
      items_ = to;
      is_first_ = false;
    }
  }

  Planner& planner_;
  const Lines lines_;
  const Order order_;
  const int64_t kept_, key_bits_, item_bytes_, full_tile_;
  const Ref results_[3];
  // What the next stage reads: the operand if it is the first, and else `items_`.
  int64_t length_;
  bool is_first_ = true;
  Ref items_;
};

void add_ordering(const Job& job, bool is_descending) {
  const Lines lines = lines_of(job, 0);
  add_sorting(job.planner, lines, {job.inputs[0].type.dtype, is_descending},
              job.outputs[0].type.size() / lines.count(), job.outputs[0].start,
              job.outputs[1].start, job.inputs[0].start);
}

}  // namespace

void add_sorting(Planner& planner, const Lines& lines, const Order& order, int64_t kept, Ref values,
                 Ref positions, Ref x) {
  Sorter(planner, lines, order, kept, values, positions, x).run();
}

void add_sort(const Job& job) { add_ordering(job, false); }
void add_top_k(const Job& job) { add_ordering(job, true); }

}  // namespace mg::cuda
