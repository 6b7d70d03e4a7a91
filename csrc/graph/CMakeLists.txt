mpsgraph_planning_layer(graph)
mpsgraph_list_families(ops ../ops op.cpp)
mpsgraph_batch(mpsgraph_graph attrs.cpp builder.cpp constant.cpp dump.cpp error.cpp expr.cpp
  gradient.cpp gradient_parts.cpp graph.cpp op.cpp rule.cpp types.cpp)
mpsgraph_batch(mpsgraph_graph cancellation.cpp loop.cpp loop_gradient.cpp region.cpp)
