mpsgraph_planning_layer(passes)
mpsgraph_list_families(patterns patterns patterns.cpp)
mpsgraph_batch(mpsgraph_passes bounded.cpp bounded/control.cpp bounded/elementwise.cpp
  bounded/formulas.cpp bounded/gather.cpp bounded/indexing.cpp bounded/neural.cpp
  bounded/normalization.cpp bounded/numbers.cpp bounded/padder.cpp
  bounded/reduction.cpp bounded/shapes.cpp)
mpsgraph_batch(mpsgraph_passes channels_last.cpp epilogue.cpp extract.cpp lower.cpp patterns.cpp
  patterns/attention.cpp patterns/convolution.cpp patterns/gelu.cpp patterns/layer_norm.cpp
  patterns/softmax.cpp rewriter.cpp specialise.cpp)
mpsgraph_batch(mpsgraph_passes patterns/sorting.cpp heads_inside.cpp patterns/views.cpp tables.cpp)
mpsgraph_batch(mpsgraph_passes columns.cpp rolls.cpp vector_products.cpp)
mpsgraph_batch(mpsgraph_passes counted_loops.cpp epilogue_activations.cpp host_fallback.cpp
  in_place.cpp in_place_order.cpp prologue.cpp structure.cpp patterns/group_norm.cpp)
