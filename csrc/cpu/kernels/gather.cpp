// Gathers and scatters. Indices have been checked, but are bounded again here, since a caller may
// change a borrowed array after the check.
#include <cstring>
#include <utility>

#include "cpu/kernels/kernels.h"
#include "cpu/memory.h"
#include "cpu/sums.h"

namespace mg::cpu {
namespace {

constexpr int64_t kStrip = 64;  // inner positions that one task scatters together
// So few additions to one element cannot drift.
constexpr int64_t kMostPlainAdditions = 32;
constexpr int64_t kShortestAddedRow = 8, kMostRowsPerUpdate = 64;

struct Indices {
  const std::byte* data;
  bool wide;
  int64_t length;

  int64_t operator[](int64_t i) const {
    return std::min<uint64_t>(wide ? as<int64_t>(data)[i] : as<int32_t>(data)[i], length - 1);
  }

  bool are_equal(int64_t first, int64_t count) const {
    const size_t size = wide ? sizeof(int64_t) : sizeof(int32_t);
    return std::memcmp(data + first * size, data + (first + 1) * size, (count - 1) * size) == 0;
  }
};

bool is_one_value(const Shape& shape, const Access& access) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && access.strides[axis] != 0) return false;
  }
  return true;
}

struct Indexed {
  explicit Indexed(const KernelRequest& request)
      : x(request.input_type(0).shape, request.node.attrs.integer("axis")),
        index_count(request.input_type(1).size()),
        wide(request.input_type(1).dtype == DType::Int64),
        dtype(request.input_type(0).dtype),
        size(itemsize(dtype)),
        update_step(request.inputs.size() > 2 &&
                    !is_one_value(request.input_type(2).shape, request.inputs[2])) {}

  Indices indices(Inputs inputs) const { return {inputs[1], wide, x.length}; }

  AroundAxis x;
  int64_t index_count;
  bool wide;
  DType dtype;
  int64_t size;
  int64_t update_step;  // 0 if one value serves for all of a scatter's updates
};

// Moves runs of `run` bytes. kRun is that number too, or 0 if it is known only at run time.
template <size_t kRun>
void take_runs(const Indexed at, Inputs in, Outputs out, int64_t to, int64_t end) {
  const Indices indices = at.indices(in);
  const size_t run = kRun ? kRun : at.x.inner * at.size;
  std::byte* target = out[0];
  for (int64_t outer = to / at.index_count; to < end; ++outer) {
    const int64_t first = outer * at.index_count, stop = std::min(end, first + at.index_count);
    const std::byte* source = in[0] + outer * at.x.length * run;
#pragma GCC unroll 4
    for (; to < stop; ++to) std::memcpy(target + to * run, source + indices[to - first] * run, run);
  }
}

// Some of the indices, seen as rows of `inner` positions.
struct Patch {
  int64_t first_row, end_row, left, right;
};
using Along = void (*)(const Indexed&, Inputs, Outputs, Patch);

// Calls visit(position among the indices, position in x).
template <class Visit>
void for_each_along(const Indexed at, Indices indices, Patch patch, Visit visit) {
  const int64_t inner = at.x.inner, count = at.index_count / (at.x.outer * inner);
  for (int64_t row = patch.first_row, outer = row / count; row < patch.end_row; ++outer) {
    const int64_t base = outer * at.x.length, stop = std::min(patch.end_row, (outer + 1) * count);
    for (; inner == 1 && row < stop; ++row) visit(row, base + indices[row]);
    for (; row < stop; ++row) {
      for (int64_t i = patch.left; i < patch.right; ++i) {
        visit(row * inner + i, (base + indices[row * inner + i]) * inner + i);
      }
    }
  }
}

template <class T>
void gather(const Indexed& at, Inputs in, Outputs out, Patch patch) {
  for_each_along(at, at.indices(in), patch,
                 [target = as<T>(out[0]), source = as<T>(in[0])](int64_t to, int64_t from) {
                   target[to] = source[from];
                 });
}

template <class T>
T replaced(T, T update) {
  return update;
}

template <class T, T (*kCombine)(T, T)>
void scatter(const Indexed& at, Inputs in, Outputs out, Patch patch) {
  for_each_along(
      at, at.indices(in), patch,
      [target = as<T>(out[0]), updates = as<T>(in[2]), step = at.update_step](
          int64_t from, int64_t to) { target[to] = kCombine(target[to], updates[from * step]); });
}

// Many counts into few bins. Integer sums have no order, so each thread has bins of its own.
std::unique_ptr<Kernel> prepare_counting(const Indexed& at, Along apply) {
  const int64_t pitch = round_up(at.x.length * at.size, 64);
  const auto add = with_unsigned(at.dtype, []<class T>(T) {
    return +[](std::byte* to, const std::byte* from, int64_t count) {
      for (int64_t i = 0; i < count; ++i) as<T>(to)[i] += as<T>(from)[i];
    };
  });
  return make_kernel(
      [=](Inputs in, Outputs out, std::byte* scratch) {
        std::memset(scratch, 0, pitch * thread_count());
        parallel_ranges(at.index_count, 8, [&](int64_t begin, int64_t end, int worker) {
          std::byte* const own = scratch + worker * pitch;
          apply(at, in, &own, {begin, end, 0, 1});
        });
        for (int i = 0; i < thread_count(); ++i) add(out[0], scratch + i * pitch, at.x.length);
      },
      pitch * thread_count());
}

// Adds floats through a Total for each element, a strip of one outer position at a time.
template <class T>
class ScatterAdd final : public Kernel {
 public:
  explicit ScatterAdd(const Indexed& at)
      : at_(at),
        count_(at.index_count / (at.x.outer * at.x.inner)),
        strips_(divide_up(at.x.inner, kStrip)),
        is_sparse_(at.x.length > 4 * count_),
        slots_((is_sparse_ ? count_ : at.x.length) * std::min(kStrip, at.x.inner)),
        shares_(at.x.outer * strips_, 8 * count_ * std::min(kStrip, at.x.inner),
                slots_ * (sizeof(Total<T>) + is_sparse_ * sizeof(uint32_t))) {
    scratch_bytes = shares_.scratch_bytes();
  }

  void run(Inputs in, Outputs out, std::byte* scratch) const override {
    const int64_t length = at_.x.length, inner = at_.x.inner;
    shares_.run(scratch, [&](int64_t index, std::byte* own) {
      const int64_t left = index % strips_ * kStrip,
                    start = index / strips_ * length * inner + left;
      const Strip strip{at_.indices(in), as<T>(in[2]), as<T>(out[0]) + start,
                        index / strips_ * count_ * inner + left, std::min(kStrip, inner - left)};
      is_sparse_ ? add_to_few(strip, as<Total<T>>(own)) : add_to_all(strip, as<Total<T>>(own));
    });
  }

 private:
  struct Strip {
    Indices indices;
    const T* updates;
    T* result;
    int64_t first_update, width;
  };

  // Calls visit(the update's number in the strip, the row and the column that it goes to, its
  // value).
  template <class Visit>
  void for_each_update(const Strip strip, Visit visit) const {
    const int64_t count = count_, inner = at_.x.inner, step = at_.update_step;
    const auto one = [&](int64_t row, int64_t i) {
      const int64_t at = strip.first_update + row * inner + i;
      visit(row * strip.width + i, strip.indices[at], i, strip.updates[at * step]);
    };
    for (int64_t row = 0; strip.width == 1 && row < count; ++row) one(row, 0);
    for (int64_t row = 0; strip.width > 1 && row < count; ++row) {
      const int64_t first = strip.first_update + row * inner;
      if (step == 1 && strip.indices.are_equal(first, strip.width)) {
        const int64_t target = strip.indices[first];  // of a whole row, as in a gradient of take
        for (int64_t i = 0; i < strip.width; ++i)
          visit(row * strip.width + i, target, i, strip.updates[first + i]);
      } else {
        for (int64_t i = 0; i < strip.width; ++i) one(row, i);
      }
    }
  }

  void add_to_all(const Strip strip, Total<T>* totals) const {
    const int64_t length = at_.x.length, inner = at_.x.inner, width = strip.width;
    for (int64_t row = 0; row < length; ++row)
      std::copy_n(strip.result + row * inner, width, totals + row * width);
    for_each_update(strip, [=](int64_t, int64_t row, int64_t i, T update) {
      totals[row * width + i] += update;
    });
    for (int64_t row = 0; row < length; ++row)
      std::copy_n(totals + row * width, width, strip.result + row * inner);
  }

  // Most elements get nothing, so there is a Total for each update instead. An element uses that of
  // its last update, whose number it holds meanwhile.
  void add_to_few(const Strip strip, Total<T>* totals) const {
    const int64_t inner = at_.x.inner;
    const uint32_t last = count_ * strip.width - 1;
    uint32_t* const used = reinterpret_cast<uint32_t*>(totals + slots_);
    for_each_update(strip, [=](uint32_t number, int64_t row, int64_t i, T) {
      totals[number] = strip.result[row * inner + i];
    });
    for_each_update(strip, [=](uint32_t number, int64_t row, int64_t i, T) {
      std::memcpy(strip.result + row * inner + i, &number, sizeof number);
    });
    for_each_update(strip, [=](uint32_t number, int64_t row, int64_t i, T update) {
      std::memcpy(used + number, strip.result + row * inner + i, sizeof number);
      totals[used[number] = std::min(used[number], last)] += update;
    });
    for_each_update(strip, [=](uint32_t number, int64_t row, int64_t i, T) {
      strip.result[row * inner + i] = totals[used[number]];
    });
  }

  const Indexed at_;
  const int64_t count_, strips_;  // of updates along the axis, and of strips across it
  const bool is_sparse_;
  const int64_t slots_;
  const LineShares shares_;
};

// Whether floats are added in whole rows, as by the gradient of a take.
bool adds_rows(const Graph& graph, const Node& node, const Access& indices) {
  const Shape& shape = graph.type(node.inputs[2]).shape;
  const int64_t axis = node.attrs.integer("axis"), inner = AroundAxis(shape, axis).inner;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] > 1 && indices.strides[i] != (i == axis)) return false;
  }
  return node.attrs.text("combine") == "add" && is_float(node.outputs[0].dtype) &&
         inner >= kShortestAddedRow &&
         node.outputs[0].shape[axis] <= kMostRowsPerUpdate * shape[axis];
}

// Lists the updates of each row of the result, so that threads can take different rows.
template <class T>
std::unique_ptr<Kernel> prepare_adding_rows(const Indexed& at) {
  const int64_t length = at.x.length, inner = at.x.inner, strips = divide_up(inner, kStrip);
  const int64_t count = at.index_count / (at.x.outer * inner);
  const auto run = [=](Inputs in, Outputs out, std::byte* scratch) {
    int32_t *const first = as<int32_t>(scratch), *const next = first + length;
    std::fill_n(first, length, -1);
    for (int64_t i = count; i-- > 0;) next[i] = std::exchange(first[at.indices(in)[i]], int32_t(i));
    const auto add_strip = [&](int64_t row, int64_t left) {
      const int64_t width = std::min(kStrip, inner - left), step = at.update_step;
      T* result = as<T>(out[0]) + row * inner + left;
      Total<T> totals[kStrip];
      std::copy_n(result, width, totals);
      for (int64_t i = first[row % length]; i >= 0; i = next[i]) {
        const T* update = as<T>(in[2]) + ((row / length * count + i) * inner + left) * step;
        for (int64_t k = 0; step && k < width; ++k) totals[k] += update[k];
        for (int64_t k = 0; !step && k < width; ++k) totals[k] += *update;
      }
      std::copy_n(totals, width, result);
    };
    const int64_t cost = divide_up(2 * count * inner, length * strips);
    parallel_ranges(at.x.outer * length * strips, cost, [&](int64_t i, int64_t end, int) {
      for (; i < end; ++i) {
        if (first[i / strips % length] >= 0) add_strip(i / strips, i % strips * kStrip);
      }
    });
  };
  return make_kernel(run, (length + count) * sizeof(int32_t));
}

}  // namespace

std::unique_ptr<Kernel> prepare_take(const KernelRequest& request) {
  const Indexed at(request);
  const size_t run = at.x.inner * at.size;
  const auto apply = run == 1    ? take_runs<1>
                     : run == 2  ? take_runs<2>
                     : run == 4  ? take_runs<4>
                     : run == 8  ? take_runs<8>
                     : run == 16 ? take_runs<16>
                                 : take_runs<0>;
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(at.x.outer * at.index_count, 4 + at.x.inner,
                    [&](int64_t begin, int64_t end, int) { apply(at, in, out, begin, end); });
  });
}

std::unique_ptr<Kernel> prepare_take_along_axis(const KernelRequest& request) {
  const Indexed at(request);
  const Along apply = with_bits(at.dtype, []<class T>(T) -> Along { return gather<T>; });
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(
        at.index_count / at.x.inner, 6 * at.x.inner,
        [&](int64_t begin, int64_t end, int) { apply(at, in, out, {begin, end, 0, at.x.inner}); });
  });
}

bool supports_scatter(const Node& node, const std::vector<TensorType>& inputs) {
  return node.attrs.text("combine") == "set" || is_plain_number(inputs[0].dtype);
}

bool scatter_reads_strided(const Graph& graph, const Node& node, size_t input,
                           const Access& access) {
  if (input == 1) return adds_rows(graph, node, access);
  return input == 2 && is_one_value(graph.type(node.inputs[2]).shape, access);
}

// The schedule has put the operand in the result.
// Threads take different outer or inner positions, so updates of one element keep their order.
std::unique_ptr<Kernel> prepare_scatter(const KernelRequest& request) {
  const Indexed at(request);
  const std::string_view combine = request.node.attrs.text("combine");
  if (adds_rows(request.graph, request.node, request.inputs[1])) {
    return with_float(at.dtype, [&]<class T>(T) { return prepare_adding_rows<T>(at); });
  }
  if (combine == "add" && is_float(at.dtype) &&
      at.index_count > kMostPlainAdditions * at.x.outer * at.x.inner) {
    return with_float(at.dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
      return std::make_unique<ScatterAdd<T>>(at);
    });
  }
  const Along apply =
      combine == "set"
          ? with_bits(at.dtype, []<class T>(T) -> Along { return scatter<T, replaced<T>>; })
          : with_combiner(at.dtype, combine, []<class T, Combiner kCombiner>() -> Along {
              return scatter<T, combined<kCombiner, T>>;
            });
  if (combine == "add" && is_integer(at.dtype) && at.x.outer * at.x.inner == 1 &&
      at.index_count > 8 * at.x.length * thread_count() && task_count(at.index_count, 8) > 1) {
    return prepare_counting(at, apply);
  }
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    const int64_t outer = at.x.outer, inner = at.x.inner;
    const int64_t count = at.index_count / (outer * inner), strips = divide_up(inner, kStrip);
    if (outer >= strips) {
      parallel_ranges(outer, 8 * count * inner, [&](int64_t begin, int64_t end, int) {
        apply(at, in, out, {begin * count, end * count, 0, inner});
      });
    } else {
      parallel_ranges(strips, 8 * outer * count * kStrip, [&](int64_t begin, int64_t end, int) {
        apply(at, in, out, {0, outer * count, begin * kStrip, std::min(inner, end * kStrip)});
      });
    }
  });
}

}  // namespace mg::cpu
