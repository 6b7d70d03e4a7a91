#include "metal/translator.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/op.h"
#include "graph/region.h"
#include "metal/masks.h"

namespace mg::metal {
namespace {

struct Translation {
  Outputs (*build)(const Site&);
  OpKind kind;
};

const Translation& translation_of(const Node& node) {
  // Never destroyed, since a queue may still be compiling at exit.
  static const auto& table = *new std::unordered_map<const Op*, Translation>{
#define MG_METAL_OP(name, kind, types, is_safe) {&op_named(#name), {translate_##name, kind}},
#include "metal/ops.def"
  };
  const auto found = table.find(node.op);
  if (found == table.end()) {
    fail(ErrorKind::NotImplemented, "MPSGraph cannot hold a ", node.name(), " op");
  }
  return found->second;
}

// MPSGraph builds a wrong op without complaint and ends the process later (B2). It may not know
// a shape yet, which says nothing (B132).
Tensor verified(const Tensor& x, const Node& node) {
  Ints inferred;
  for (NSNumber* extent in x.raw.shape) inferred.push_back(extent.integerValue);
  const TensorType expected = {x.dtype, stored_shape(x.shape)};
  const bool fits = inferred.empty() || expected.is_compatible({x.dtype, inferred});
  if (x.raw.dataType != mps_type(x.dtype) || !fits) {
    fail(ErrorKind::Device, "MPSGraph disagrees about the result of ", node.name(), ": expected ",
         expected, ", but it has shape ", inferred, " and MPSDataType ",
         static_cast<int64_t>(x.raw.dataType));
  }
  return inferred == expected.shape ? x : with_static_shape(x);
}

Tensor by_parts(const Translation& translation, const Site& site) {
  const auto apply = [&](Tensor (*part)(const Tensor&)) {
    Tensors inputs = site.inputs;
    for (Tensor& input : inputs) {
      if (is_complex(input.dtype)) input = part(input);
    }
    return translation.build(
        {site.translator, site.graph, site.target, site.source, site.node, site.attrs, inputs})[0];
  };
  return complex_from(apply(real_part), apply(imaginary_part));
}

}  // namespace

class Translator {
 public:
  Translator(const Target& target, size_t largest_embedded_bytes)
      : target_(target), largest_embedded_bytes_(largest_embedded_bytes) {}

  Translated run(const Graph& source) {
    const std::vector<uint32_t> uses = source.use_counts();
    Tensors arguments(source.parameters.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value parameter = source.parameters[i];
      if (uses[parameter.node] > 0) arguments[i] = feed(source.type(parameter), i, nullptr);  // B71
    }
    feed_large_constants(source);
    NSArray<MPSGraphTensor*>* targets = raw_tensors(walk(source, arguments));
    return {graph_, std::move(feeds_), targets, embedded_bytes_};
  }

  Tensors walk(const Graph& source, const Tensors& arguments) {
    std::vector<Tensors> values(source.nodes.size());
    std::unordered_set<const void*> unfit;  // to be a result as they are
    for (size_t i = 0; i < arguments.size(); ++i)
      values[source.parameters[i].node] = {arguments[i]};
    for (uint32_t id = 0; id < source.nodes.size(); ++id) {
      const Node& node = source.nodes[id];
      if (node.is("constant")) values[id] = {constant(constant_of(source, {id}))};
      if (node.is("constant") || node.is("parameter")) {
        unfit.insert((__bridge const void*)values[id][0].raw);
        continue;
      }
      Tensors inputs;
      for (Value input : node.inputs) inputs.push_back(values[input.node][input.index]);
      values[id] = build({*this, graph_, target_, source, node, node.attrs, inputs});
    }

    // A placeholder, a constant or a repeat is not known to work as a target (B72).
    Tensors results;
    for (Value value : source.results) {
      const Tensor& x = values[value.node][value.index];
      const bool is_fit = unfit.insert((__bridge const void*)x.raw).second;
      results.push_back(is_fit ? x : x.with([graph_ identityWithTensor:x.raw name:nil]));
    }
    return results;
  }

 private:
  Tensor feed(const TensorType& type, size_t parameter, ConstantPtr constant) {
    NSString* name = constant ? nil : to_string_object(text("input", parameter));  // B86
    MPSGraphTensor* raw = [graph_ placeholderWithShape:mps_shape(type.shape)       // B84
                                              dataType:mps_type(type.dtype)
                                                  name:name];
    const Tensor tensor(graph_, raw, type.shape, type.dtype);
    feeds_.push_back({raw, parameter, std::move(constant)});
    return tensor;
  }

  // Placeholders are made before any region is entered.
  void feed_large_constants(const Graph& source) {
    for (uint32_t id = 0; id < source.nodes.size(); ++id) {
      for (const auto& [name, region] : regions_of(source.nodes[id])) {
        feed_large_constants(*region);
      }
      const ConstantPtr value = constant_of(source, {id});
      if (value && value->type().nbytes() > largest_embedded_bytes_ && !fed_.count(value.get())) {
        fed_[value.get()] = feed(value->type(), 0, value);
      }
    }
  }

  Tensor constant(const ConstantPtr& value) {
    if (const auto found = fed_.find(value.get()); found != fed_.end()) return found->second;
    embedded_bytes_ += value->type().nbytes();
    return literal(graph_, value->type(), value->bytes().get());
  }

  static Outputs build(const Site& site) {
    const Translation& translation = translation_of(site.node);
    const bool is_split = translation.kind == kMoves && is_complex(site.dtype());
    Outputs outputs = is_split ? by_parts(translation, site) : translation.build(site);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorType& type = site.node.outputs[i];
      outputs[i] = cast(reshape(verified(outputs[i], site.node), type.shape), type.dtype);
    }
    return outputs;
  }

  MPSGraph* graph_ = [MPSGraph new];
  Target target_;
  size_t largest_embedded_bytes_;
  size_t embedded_bytes_ = 0;
  std::vector<Feed> feeds_;
  std::unordered_map<const Constant*, Tensor> fed_;
};

Tensor Site::output(MPSGraphTensor* raw, size_t index) const {
  return {graph, raw, node.outputs[index].shape, node.outputs[index].dtype};
}

bool Site::is_used(uint32_t output) const {
  const Value value = {static_cast<uint32_t>(&node - source.nodes.data()), output};
  const auto has_it = [&](const Values& values) {
    return std::find(values.begin(), values.end(), value) != values.end();
  };
  return has_it(source.results) ||
         std::any_of(source.nodes.begin() + value.node, source.nodes.end(),
                     [&](const Node& user) { return has_it(user.inputs); });
}

Tensors Site::region(const Graph& body, const Tensors& arguments) const {
  return translator.walk(body, arguments);
}

Translated translate(const Graph& graph, const Target& target, size_t largest_embedded_bytes) {
  return Translator(target, largest_embedded_bytes).run(with_plain_masks(graph, target));
}

}  // namespace mg::metal
