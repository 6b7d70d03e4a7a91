mpsgraph_planning_layer(graph)
mpsgraph_list_families(ops ../ops op.cpp)
