// Branches and loops.
#include "metal/translator.h"

namespace mg::metal {
namespace {

// MPSGraph's control-flow ops test a true scalar.
MPSGraphTensor* predicate(const Tensor& x) {
  return [x.graph reshapeTensor:x.raw withShape:@[] name:nil];
}

// What a control-flow op hands over, with the types that it is known to have.
Tensors typed(const Site& site, NSArray<MPSGraphTensor*>* raws, const Tensors& like) {
  if (raws.count != like.size()) fail(ErrorKind::Device, "MPSGraph lost a region's value");
  Tensors tensors;
  for (size_t i = 0; i < like.size(); ++i) {
    tensors.push_back(with_static_shape({site.graph, raws[i], like[i].shape, like[i].dtype}));
  }
  return tensors;
}

// No exception of ours may unwind through MPSGraph, which calls the blocks. So a failed region
// gives zeros, and its exception waits in `failure`.
Tensors guarded_region(const Site& site, std::string_view name, const Tensors& arguments,
                       std::exception_ptr& failure) {
  const auto body = site.attrs.object<Graph>(name);
  try {
    return site.region(*body, arguments);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  constexpr uint64_t kZero = 0;
  Tensors zeros;
  for (Value result : body->results) {
    const TensorType& type = body->type(result);
    zeros.push_back(broadcast(literal(site.graph, {type.dtype}, &kZero), type.shape));
  }
  return zeros;
}

}  // namespace

Outputs translate_cond(const Site& site) {
  std::exception_ptr failure;
  const Tensors operands(site.inputs.begin() + 1, site.inputs.end());
  Tensors results;
  const auto branch = [&](std::string_view name) {
    results = guarded_region(site, name, operands, failure);
    return raw_tensors(results);
  };
  NSArray<MPSGraphTensor*>* raws = [site.graph ifWithPredicateTensor:predicate(site[0])
      thenBlock:^{
        return branch("then");
      }
      elseBlock:^{
        return branch("else");
      }
      name:nil];
  if (failure) std::rethrow_exception(failure);
  return typed(site, raws, results);
}

// The loop's state is the predicate and the carries.
Outputs translate_while(const Site& site) {
  std::exception_ptr failure;
  const auto captures = site.inputs.begin() + 1 + site.node.outputs.size();
  const Tensors initial(site.inputs.begin(), captures);
  const auto test = [&](NSArray<MPSGraphTensor*>* state, NSMutableArray<MPSGraphTensor*>* passed) {
    [passed addObjectsFromArray:state];
    return predicate(site[0].with(state[0]));
  };
  const auto step = [&](NSArray<MPSGraphTensor*>* state) {
    Tensors arguments = typed(site, state, initial);
    arguments.erase(arguments.begin());
    arguments.insert(arguments.end(), captures, site.inputs.end());
    return raw_tensors(guarded_region(site, "body", arguments, failure));
  };
  NSArray<MPSGraphTensor*>* raws = [site.graph whileWithInitialInputs:raw_tensors(initial)
      before:^(NSArray<MPSGraphTensor*>* state, NSMutableArray<MPSGraphTensor*>* passed) {
        return test(state, passed);
      }
      after:^(NSArray<MPSGraphTensor*>* state) {
        return step(state);
      }
      name:nil];
  if (failure) std::rethrow_exception(failure);
  const Tensors last = typed(site, raws, initial);
  return Tensors(last.begin() + 1, last.end());
}

}  // namespace mg::metal
