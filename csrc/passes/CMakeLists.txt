mpsgraph_planning_layer(passes)
mpsgraph_list_families(patterns patterns patterns.cpp)
