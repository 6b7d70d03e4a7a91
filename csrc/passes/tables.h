// Computes once what a model would compute at every run from no input: masks, position biases and
// the like, which a Builder does not fold since they are larger than what they are made from.
#pragma once

#include "graph/constant.h"

namespace mg {

// The results of a concrete graph without parameters. It raises the faults of its checks.
using EvaluateAll = std::vector<Bytes> (*)(const Graph& graph);

// Makes constants of such values where that spares much work, and they take little room beside the
// graph's other constants.
Graph with_tables(Graph concrete, EvaluateAll evaluate_all);

}  // namespace mg
