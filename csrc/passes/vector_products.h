// Saves passes over the matrix in large products of a matrix and a vector. Run these on a lowered
// graph, before gather_epilogues.
#pragma once

#include "graph/graph.h"
#include "graph/op.h"

namespace mg {

// Where elementwise ops make the matrix for the product alone, as in `(a * m) @ x`, the product
// becomes a sum. A fused loop then computes it without storing the matrix.
Graph with_computed_products_as_sums(Graph graph);

// It takes a matrix m, a vector x and perhaps a vector y, and gives `m @ x` and `y @ m` as vectors.
// Without y, the first result stands for that. Its node has no rule.
extern const Op kProductPair;
// Joins products that read one matrix along its rows and along its columns.
Graph with_paired_products(Graph graph);

}  // namespace mg
