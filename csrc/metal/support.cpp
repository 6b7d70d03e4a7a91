#include "metal/support.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "graph/region.h"
#include "graph/rule.h"
#include "ops/attention.h"

namespace mg::metal {
namespace {

using Types = std::vector<TensorType>;

struct Query {
  const Node& node;
  const Attrs& attrs;
  const Types& inputs;
  const Target& target;
};

// A row of ops.def.
struct Entry {
  unsigned types;
  bool (*is_safe)(const Query&);
  bool is_own_step;
};

template <class Test>
bool all_types(const Query& query, Test test) {
  return std::all_of(query.inputs.begin(), query.inputs.end(), test) &&
         std::all_of(query.node.outputs.begin(), query.node.outputs.end(), test);
}

bool always(const Query&) { return true; }
bool has_float_input(const Query& query) { return is_float(query.inputs[0].dtype); }
bool has_complex_input(const Query& query) { return is_complex(query.inputs[0].dtype); }
bool has_byte_input(const Query& query) { return itemsize(query.inputs[0].dtype) == 1; }
bool has_several_columns(const Query& query) { return query.inputs[0].shape.back() > 1; }
bool has_four_axes(const Query& query) { return query.inputs[0].rank() == 4; }
bool has_axes(const Query& query) { return query.inputs[0].rank() > 0; }
bool has_one_to_four_axes(const Query& query) {
  return has_axes(query) && query.inputs[0].rank() <= 4;
}

// MPSGraph's is max(x, slope * x), so other slopes differ from PyTorch's.
bool has_slope_up_to_one(const Query& query) {
  return query.attrs.real("slope") > 0 && query.attrs.real("slope") <= 1;
}

bool sets_or_combines_reals(const Query& query) {
  return (set_of(query.inputs[0].dtype) & kReals) || query.attrs.text("combine") == "set";
}

int64_t widest_padding(const Query& query, size_t axis) {
  return std::max(query.attrs.ints("before")[axis], query.attrs.ints("after")[axis]);
}

bool has_two_or_three_axes(const Query& query) {
  const size_t axes = query.attrs.ints("stride").size();
  const auto is_not_negative = [&](std::string_view side) {
    const Ints& amounts = query.attrs.ints(side);
    return *std::min_element(amounts.begin(), amounts.end()) >= 0;
  };
  return (axes == 2 || axes == 3) && is_not_negative("before") && is_not_negative("after");
}

int64_t longest_side(const Shape& shape, size_t first_axis = 0) {
  return *std::max_element(shape.begin() + first_axis, shape.end());
}

constexpr int64_t kLargestConvolvedExtent = 65536;

// Convolution has been silently wrong past these extents (B57) and batches (B129). It is also wrong
// from a kernel side of 256, and sooner in a batch, by an amount that is not known (B128).
bool is_safe_window(const Query& query, int64_t kernel_side) {
  constexpr int64_t kLongestSide = 255, kLongestSideInBatch = 63;
  const int64_t batch = query.inputs[0].shape[0];
  return batch < kLargestConvolvedExtent &&
         kernel_side <= (batch > 1 ? kLongestSideInBatch : kLongestSide) &&
         longest_side(query.inputs[0].shape) <= kLargestConvolvedExtent;
}

bool is_safe_convolution(const Query& query) {
  const bool gives_weights = query.node.is("conv_weight_grad");
  const TensorType& weights = gives_weights ? query.node.outputs[0] : query.inputs[1];
  return has_two_or_three_axes(query) && is_safe_window(query, longest_side(weights.shape, 2)) &&
         all_types(query, [](const TensorType& type) {
           return longest_side(type.shape) <= kLargestConvolvedExtent;
         });
}

// A convolution that is declined is made of this, which must not bring its faults back.
bool is_safe_unfold(const Query& query) {
  return has_four_axes(query) && is_safe_window(query, longest_side(query.attrs.ints("kernel")));
}

// Nobody is known to have checked its values (B136), so it takes only what no convolution can.
bool is_beyond_convolution(const Query& query) {
  constexpr int64_t kMostShiftedCopies = 27;
  const TensorType& weights = query.inputs[1];
  return weights.rank() == 4 && weights.shape[0] > 1 && weights.size() > kMostShiftedCopies;
}

// No window may lie wholly in the padding (B61).
bool is_safe_pool(const Query& query) {
  if (!has_two_or_three_axes(query)) return false;
  const Ints& kernel = query.attrs.ints("kernel");
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (widest_padding(query, i) >= kernel[i]) return false;
  }
  return true;
}

// Along a long axis, a window's sum has been spoilt by large elements outside it (B130).
bool is_safe_average_pool(const Query& query) {
  constexpr int64_t kLongestAxis = 256;
  return is_safe_pool(query) && longest_side(query.inputs[0].shape, 2) <= kLongestAxis;
}

// What finds maxima or spreads a gradient is sent only in its plainest form, the one in wide use.
bool is_safe_flat_pool(const Query& query) {
  const bool is_dilated =
      query.attrs.has("dilation") && longest_side(query.attrs.ints("dilation")) > 1;
  return has_float_input(query) && has_four_axes(query) && !is_dilated && is_safe_pool(query);
}

// Larger pads have corrupted data (B55), and periodic or long mirrored ones are fatal (B22).
bool is_safe_pad(const Query& query) {
  constexpr int64_t kFewestCorrupted = 65536;
  const std::string& mode = query.attrs.text("mode");
  const Shape& shape = query.inputs[0].shape;
  if (mode == "wrap" || query.node.outputs[0].size() >= kFewestCorrupted) return false;
  for (size_t axis = 0; axis < shape.size() && (mode == "reflect" || mode == "symmetric"); ++axis) {
    if (widest_padding(query, axis) > shape[axis] - (mode == "reflect")) return false;
  }
  return has_one_to_four_axes(query);
}

// It may rank integers as float32, positions included (B147), and past 16 results it has filled in
// zeros (B54).
bool is_safe_top_k(const Query& query) {
  const TensorType& x = query.inputs[0];
  return (is_float(x.dtype) || itemsize(x.dtype) < 4) && query.attrs.integer("k") <= 16 &&
         x.shape[query.attrs.integer("axis")] <= 1 << 24;
}

// The mask grows by one element for each row of the result, and must stay below 2^24 (B118).
bool is_safe_argwhere(const Query& query) {
  return query.inputs[0].size() + query.node.outputs[0].shape[0] < (1 << 24);
}

bool has_short_sides(const TensorType& matrix) {
  return std::max(matrix.shape[0], matrix.shape[1]) <= kLongestProductSide;
}

// In 16 bits, a matrix shared by a batch has given other results at each run (B126).
bool is_safe_product(const Query& query) {
  const Shape &a = query.inputs[0].shape, &b = query.inputs[1].shape;
  return !is_half(query.inputs[0].dtype) || std::equal(a.begin(), a.end() - 2, b.begin());
}

// MPSGraph may make the matrix dense, so that must be affordable.
bool is_safe_sparse_product(const Query& query) {
  constexpr int64_t kMostCells = 1 << 24;
  const TensorType& dense = query.inputs[3];
  return dense.dtype == DType::Float32 && has_short_sides(dense) &&
         query.node.outputs[0].shape[0] * dense.shape[0] <= kMostCells;
}

// MPSGraph knows only the ratio of the sizes. Which sample is nearest is in doubt unless that is
// a power of 2, by which float32 divides exactly (B149).
bool is_safe_resize(const Query& query) {
  const Shape &from = query.inputs[0].shape, &to = query.node.outputs[0].shape;
  if (from.size() != 4 || query.attrs.flag("antialias") || query.attrs.has("factor0") ||
      query.attrs.has("factor1"))
    return false;
  const std::string& mode = query.attrs.text("mode");
  const auto is_exact = [&](size_t axis) {
    return to[axis] % from[axis] == 0 && std::has_single_bit(uint64_t(to[axis] / from[axis]));
  };
  if (mode == "nearest") return is_exact(2) && is_exact(3);
  return mode == "linear" && (!query.attrs.flag("align_corners") || std::min(to[2], to[3]) > 1);
}

// PyTorch refuses to ask it for the border's values (B136).
bool is_safe_grid_sample(const Query& query) {
  const Shape& image = query.inputs[0].shape;
  return image.size() == 4 && query.attrs.text("padding_mode") != "border" &&
         query.attrs.text("mode") != "bicubic" && std::min(image[2], image[3]) > 1;
}

// Of float32 values that an op may hold inside itself, where the limits apply too (B10, B11).
bool fits_one_array(int64_t rows, int64_t columns) {
  return columns <= kMaxBytes / int64_t{sizeof(float)} / rows;
}

bool is_safe_recurrent(const Query& query) {
  const Shape& sequence = query.inputs[0].shape;
  const TensorType& weights = query.inputs[1];
  constexpr int64_t kMostSteps = 65536;  // as for the other axes that it has been wrong past (B57)
  return sequence[0] <= kMostSteps && has_short_sides(weights) &&
         fits_one_array(sequence[0] * sequence[1], weights.shape[0]);
}

bool is_safe_attention(const Query& query) {
  const Shape &q = query.inputs[0].shape, &k = query.inputs[1].shape, &v = query.inputs[2].shape;
  const MacOS macos = query.target.macos;
  return macos >= MacOS::From15 && !may_leak_when_fused(query.inputs[0].dtype, macos) && k == v &&
         AttentionForm(query.node, query.inputs).is_plain() && !is_faulty_attention_length(q[2]) &&
         !is_faulty_attention_length(k[2]) && k[2] <= kLongestProductSide &&
         fits_one_array(q[0] * q[1] * q[2], k[2]);
}

bool is_translatable(const Graph& region, const Target& target) {
  for (const Node& node : region.nodes) {
    const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
    if (std::any_of(node.outputs.begin(), node.outputs.end(), is_empty)) return false;  // B5
    if (node.is("parameter") || node.is("constant")) continue;
    Types inputs;
    for (Value input : node.inputs) inputs.push_back(region.type(input));
    if (!supports_among_others(node, inputs, target)) return false;
  }
  return true;
}

// Otherwise the runtime picks the branch. Each operand must be used, or a feed may not be (B71).
bool is_safe_cond(const Query& query) {
  std::vector<bool> is_used(query.inputs.size() - 1, false);
  for (const auto& [name, region] : regions_of(query.node)) {
    if (!is_translatable(*region, query.target)) return false;
    const std::vector<uint32_t> uses = region->use_counts();
    for (size_t i = 0; i < is_used.size(); ++i) {
      if (uses[region->parameters[i].node] > 0) is_used[i] = true;
    }
  }
  return !query.node.outputs.empty() && std::count(is_used.begin(), is_used.end(), false) == 0;
}

// Decomposed, a quantised matrix is unpacked in each run. That is worth it for many rows, and costs
// a small matrix less than a step of its own would.
bool is_worth_a_kernel(const Query& query) {
  constexpr int64_t kMostRows = 16, kFewestWeights = 1 << 18, kDeepest = 1 << 16;
  const int64_t rows = query.inputs[0].shape[0], depth = query.inputs[0].shape[1];
  return !query.target.is_package && rows <= kMostRows && depth <= kDeepest &&
         depth * query.node.outputs[0].shape[1] >= kFewestWeights;
}

// Elsewhere the host drives a loop.
bool only_in_packages(const Query& query) { return query.target.is_package; }

// Elsewhere the host factorises, and can tell a singular matrix. A larger one aborts (B123).
bool is_small_and_in_a_package(const Query& query) {
  constexpr int64_t kLargestOrder = 1024;
  return query.target.is_package && query.inputs[0].shape.back() <= kLargestOrder;
}

const Entry* entry_of(const Node& node) {
  // Never destroyed, since a thread may still be planning at exit.
  static const auto& table = *new std::unordered_map<const Op*, Entry>{
#define MG_METAL_OP(name, kind, types, is_safe) {&op_named(#name), {types, is_safe, false}},
#define MG_METAL_STEP(name, types, is_safe) {&op_named(#name), {types, is_safe, true}},
#include "metal/ops.def"
  };
  const auto found = table.find(node.op);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace

bool supports_op(const Node& node, const Types& inputs, const Target& target) {
  const Entry* entry = entry_of(node);
  if (!entry) return false;
  const Query query = {node, node.attrs, inputs, target};
  const auto is_allowed = [&](const TensorType& type) {
    return !is_double(type.dtype) && (set_of(type.dtype) & entry->types) != 0 &&
           type.size() > 0;  // B5
  };
  return all_types(query, is_allowed) && entry->is_safe(query);
}

bool supports_among_others(const Node& node, const Types& inputs, const Target& target) {
  return supports_op(node, inputs, target) && !entry_of(node)->is_own_step;
}

}  // namespace mg::metal
