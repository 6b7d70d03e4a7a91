// Greedy non-maximum suppression, as a loop that keeps one box per turn.
#include <algorithm>

#include "ops/window.h"

namespace mg {
namespace {

void suppression_rule(Rule& r) {
  r.expect_inputs(2);
  r.common_dtype(kFloats);
  r.output(DType::Int64);
  r.attrs.real("iou_threshold");
  if (r.attrs.has("score_threshold")) r.attrs.real("score_threshold");
  const Shape boxes = r.shape_of_rank(0, 2);
  r.same_extent(boxes[1], 4, "the boxes' last extent and their 4 coordinates");
  r.same_extent(boxes[0], r.shape_of_rank(1, 1)[0], "the numbers of boxes and of scores");
  r.set_shape({r.extent("size")});
}

Expr any_of_vector(Expr flags) { return reshape(reduce("max", flags, {0}), {}); }

// The area of each box, from its lower and upper corners as (2, boxes).
Expr area(Expr lower, Expr upper) {
  const Expr sides = maximum(upper - lower, 0);
  return reshape(slice(sides, 0, 0, 1) * slice(sides, 0, 1, 1), {-1});
}

// Carries (turn, alive, kept), and captures the corners and areas of boxes in order of score.
Graph turn_body(const Exprs& state, double iou_threshold) {
  Builder builder;
  builder.origin = state[0].builder().origin;
  Exprs given;
  for (const Expr& value : state) given.push_back(builder.parameter(value.type()));
  const Expr turn = given[0], alive = given[1], kept = given[2];
  const Expr lower = given[3], upper = given[4], areas = given[5];

  const Expr best = cast(apply("argmax", Exprs{alive}, {{"axis", 0}}), DType::Int32);
  const Expr shared =
      area(maximum(lower, take(lower, best, 1)), minimum(upper, take(upper, best, 1)));
  const Expr overlaps = shared / (areas + take(areas, best, 0) - shared) > iou_threshold;
  const Expr left = alive & ~overlaps & not_equal(iota(builder, alive.shape(), 0), best);
  return builder.finish({any_of_vector(left) & (turn + 1 < double(kept.size())), turn + 1, left,
                         where(equal(iota(builder, kept.shape(), 0), turn), best, kept)});
}

Exprs decompose_suppression(Call& c) {
  const int64_t size = c.shape()[0], turns = std::min(size, c[1].size());
  if (turns == 0) return {full(c.builder, c.outputs[0], -1)};
  const Exprs ranked = c.builder.add("sort", {-c[1]}, {{"axis", 0}});
  const Expr scores = -ranked[0], order = ranked[1];
  const Expr alive = c.attrs.has("score_threshold") ? scores > c.attrs.real("score_threshold")
                                                    : equal(scores, scores);
  const Expr corners = transpose(take(c[0], order, 0), {1, 0});
  const Expr first = slice(corners, 0, 0, 2), second = slice(corners, 0, 2, 2);
  const Expr lower = minimum(first, second), upper = maximum(first, second);
  const Expr none_kept = full(c.builder, {DType::Int32, {turns}}, -1);
  Exprs state = {scalar_like(none_kept, 0), alive, none_kept, lower, upper, area(lower, upper)};
  const auto body = std::make_shared<Graph>(turn_body(state, c.attrs.real("iou_threshold")));
  state.insert(state.begin(), any_of_vector(alive));
  const Expr kept = c.builder.add("while", state, {{"body", body}})[2];
  return {pad_axis(where(kept < 0, -1, take(order, maximum(kept, 0), 0)), 0, 0, size - turns, -1)};
}

}  // namespace

Ops vision_detection_ops() {
  // non_max_suppression(boxes, scores; iou_threshold, size[, score_threshold]): the indices of the
  // boxes kept, best first, and then -1. A box is two opposite corners.
  return {{"non_max_suppression(iou_threshold, size, score_threshold)", suppression_rule, 0,
           nullptr, decompose_suppression}};
}

}  // namespace mg
