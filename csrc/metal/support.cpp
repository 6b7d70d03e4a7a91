#include "metal/support.h"

#include <algorithm>
#include <unordered_map>

#include "graph/rule.h"

namespace mg::metal {
namespace {

using Types = std::vector<TensorType>;

struct Query {
  const Node& node;
  const Attrs& attrs;
  const Types& inputs;
  MacOS macos;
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

// Past this, convolution has been silently wrong (B57).
bool is_safe_convolution(const Query& query) {
  constexpr int64_t kLargestExtent = 65536;
  return has_two_or_three_axes(query) && all_types(query, [](const TensorType& type) {
           return *std::max_element(type.shape.begin(), type.shape.end()) <= kLargestExtent;
         });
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

bool is_safe_pool_with_indices(const Query& query) {
  return has_float_input(query) && has_four_axes(query) && is_safe_pool(query);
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

// Its keys are 32 bits wide, and past 16 results MPSGraph has filled in zeros (B54).
bool is_safe_top_k(const Query& query) {
  return itemsize(query.inputs[0].dtype) <= 4 && query.attrs.integer("k") <= 16;
}

// The mask grows by one element for each row of the result, and must stay below 2^24 (B118).
bool is_safe_argwhere(const Query& query) {
  return query.inputs[0].size() + query.node.outputs[0].shape[0] < (1 << 24);
}

bool has_short_sides(const TensorType& matrix) {
  return std::max(matrix.shape[0], matrix.shape[1]) <= kLongestProductSide;
}

// MPSGraph may make the matrix dense, so that must be affordable.
bool is_safe_sparse_product(const Query& query) {
  constexpr int64_t kMostCells = 1 << 24;
  const TensorType& dense = query.inputs[3];
  return dense.dtype == DType::Float32 && has_short_sides(dense) &&
         query.node.outputs[0].shape[0] * dense.shape[0] <= kMostCells;
}

// MPSGraph knows only the ratio of the sizes. Which sample is nearest is in doubt unless that is
// whole.
bool is_safe_resize(const Query& query) {
  const Shape &from = query.inputs[0].shape, &to = query.node.outputs[0].shape;
  if (from.size() != 4 || query.attrs.flag("antialias") || query.attrs.has("factor0") ||
      query.attrs.has("factor1"))
    return false;
  const std::string& mode = query.attrs.text("mode");
  if (mode == "nearest") return to[2] % from[2] == 0 && to[3] % from[3] == 0;
  return mode == "linear" && (!query.attrs.flag("align_corners") || std::min(to[2], to[3]) > 1);
}

bool is_safe_grid_sample(const Query& query) {
  const Shape& image = query.inputs[0].shape;
  return image.size() == 4 && query.attrs.text("mode") != "bicubic" &&
         std::min(image[2], image[3]) > 1;
}

// Of float32 values that an op may hold inside itself, where the limits apply too (B10, B11).
bool fits_one_array(int64_t rows, int64_t columns) {
  return columns <= kMaxBytes / int64_t{sizeof(float)} / rows;
}

bool is_safe_recurrent(const Query& query) {
  const Shape& sequence = query.inputs[0].shape;
  const TensorType& weights = query.inputs[1];
  return has_short_sides(weights) && fits_one_array(sequence[0] * sequence[1], weights.shape[0]);
}

bool is_safe_attention(const Query& query) {
  const Shape &q = query.inputs[0].shape, &k = query.inputs[1].shape, &v = query.inputs[2].shape;
  return query.macos >= MacOS::From15 && k == v && q[0] == k[0] && q[1] == k[1] &&
         !is_faulty_attention_length(q[2]) && !is_faulty_attention_length(k[2]) &&
         k[2] <= kLongestProductSide && fits_one_array(q[0] * q[1] * q[2], k[2]);
}

bool is_translatable(const Graph& region, MacOS macos) {
  for (const Node& node : region.nodes) {
    const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
    if (std::any_of(node.outputs.begin(), node.outputs.end(), is_empty)) return false;  // B5
    if (node.is("parameter") || node.is("constant")) continue;
    Types inputs;
    for (Value input : node.inputs) inputs.push_back(region.type(input));
    if (!supports_among_others(node, inputs, macos)) return false;
  }
  return true;
}

// Otherwise the runtime picks the branch. Each operand must be used, or a feed may not be (B71).
bool is_safe_cond(const Query& query) {
  std::vector<bool> is_used(query.inputs.size() - 1, false);
  for (const Graph* region : regions_of(query.node)) {
    if (!is_translatable(*region, query.macos)) return false;
    const std::vector<uint32_t> uses = region->use_counts();
    for (size_t i = 0; i < is_used.size(); ++i) {
      if (uses[region->parameters[i].node] > 0) is_used[i] = true;
    }
  }
  return !query.node.outputs.empty() && std::count(is_used.begin(), is_used.end(), false) == 0;
}

// Elsewhere the host drives a loop. A package holds its loops without asking.
bool only_in_packages(const Query&) { return false; }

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

bool supports_op(const Node& node, const Types& inputs, MacOS macos) {
  const Entry* entry = entry_of(node);
  if (!entry) return false;
  const Query query = {node, node.attrs, inputs, macos};
  const auto is_allowed = [&](const TensorType& type) {
    return !is_double(type.dtype) && (set_of(type.dtype) & entry->types) != 0 &&
           type.size() > 0;  // B5
  };
  return all_types(query, is_allowed) && entry->is_safe(query);
}

bool supports_among_others(const Node& node, const Types& inputs, MacOS macos) {
  return supports_op(node, inputs, macos) && !entry_of(node)->is_own_step;
}

std::vector<const Graph*> regions_of(const Node& node) {
  std::vector<const Graph*> regions;
  for (const Attr& attr : node.attrs.all()) {
    if (const auto* region = dynamic_cast<const Graph*>(attr.object.get()))
      regions.push_back(region);
  }
  return regions;
}

}  // namespace mg::metal
