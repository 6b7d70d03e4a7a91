// Pads branches, loops, checks and gradients.
#include <algorithm>

#include "graph/loop.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

Sizes same_extents(Sizes a, const Sizes& b) {
  expect(a.size() == b.size(), "the ranks differ");
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = same(a[axis], b[axis]);
  return a;
}

// Sets the attribute to the padded region, which also captures the lengths. Gives its results.
Paddeds pad_region(Site& s, std::string_view attr, Paddeds parameters) {
  const auto region = std::make_shared<Graph>();
  Padder inner(s.p.bounds, *region);
  for (Padded& x : parameters) {
    x.value = region->add_parameter({x.dtype, x.capacity()});
    x.is_flat = false;
  }
  inner.declare_lengths();
  const Paddeds results = inner.walk(*s.attrs.object<Graph>(attr), parameters, s.varies);
  for (const Padded& x : results) region->results.push_back(inner.value(x));
  s.attrs.set({attr, std::make_shared<Graph>(region->pruned())});
  return results;
}

Paddeds with_regions(Site& s, const std::vector<Sizes>& extents) {
  Values inputs;
  for (const Padded& x : s.inputs) inputs.push_back(s.p.value(x));
  inputs.push_back(s.p.lengths());
  const uint32_t id = s.p.add(s.node.name(), inputs, s.attrs).node;
  Paddeds results;
  for (uint32_t i = 0; i < extents.size(); ++i) results.push_back(s.p.of({id, i}, extents[i]));
  return results;
}

Paddeds pad_cond(Site& s) {
  const Paddeds operands(s.inputs.begin() + 1, s.inputs.end());
  if (s[0].numbers) {
    const char* taken = fixed(s[0].numbers->front()) ? "then" : "else";
    return s.p.walk(*s.attrs.object<Graph>(taken), operands, s.varies);
  }
  const Paddeds yes = pad_region(s, "then", operands), no = pad_region(s, "else", operands);
  std::vector<Sizes> extents;
  for (size_t i = 0; i < yes.size(); ++i) {
    extents.push_back(same_extents(yes[i].extents, no[i].extents));
  }
  return with_regions(s, extents);
}

Paddeds pad_loop(Site& s) {
  const size_t first = s.node.is("while"), carries = carry_count(s.node);
  const size_t sliced = first ? 0 : s.attrs.integer("sliced");
  Paddeds parameters(s.inputs.begin() + first, s.inputs.end());
  for (size_t i = 0; i < carries + sliced; ++i) {
    Sizes& extents = parameters[i].extents;
    parameters[i].numbers.reset();
    parameters[i].varies |= s.varies && i < carries;
    if (i < carries) continue;
    fixed(extents.at(0));
    extents.erase(extents.begin());
  }
  const Paddeds results = pad_region(s, "body", parameters);
  std::vector<Sizes> extents;
  for (size_t i = 0; i + first < results.size(); ++i) {
    Sizes own = results[first + i].extents;
    if (i >= carries) own.insert(own.begin(), s.attrs.integer("length"));
    extents.push_back(i < carries ? same_extents(own, parameters[i].extents) : own);
  }
  return with_regions(s, extents);
}

Paddeds pad_gradients(Site& s) {
  Values inputs = {s.p.value(s.p.masked(s[0]))};
  for (size_t i = 1; i < s.inputs.size(); ++i) inputs.push_back(s.p.value(s[i]));
  const uint32_t id = s.p.add("gradients", inputs).node;
  Paddeds results;
  for (uint32_t i = 0; i < s.outputs.size(); ++i) {
    results.push_back(s.p.of({id, i}, s[i + 1].extents));
  }
  return results;
}

Paddeds pad_check(Site& s) {
  s.inputs[1] = s.p.masked(s[1]);
  return s.apply(s[0].extents);
}

Paddeds as_first_input(Site& s) { return s.apply(s[0].extents); }

}  // namespace

PaddingRules control_rules() {
  return {
      {"cond", pad_cond},           {"while", pad_loop},       {"loop", pad_loop},
      {"check", pad_check},         {"after", as_first_input}, {"stop_gradient", as_first_input},
      {"gradients", pad_gradients},
  };
}

}  // namespace mg::bounded
