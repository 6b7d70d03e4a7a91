mpsgraph_planning_layer(loops)
mpsgraph_batch(mpsgraph_loops fusion.cpp fusion_facts.cpp fusion_group.cpp loop_space.cpp
  placement.cpp rolling.cpp)
