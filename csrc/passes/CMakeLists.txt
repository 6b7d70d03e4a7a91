mpsgraph_planning_layer(passes)
mpsgraph_list_families(patterns patterns patterns.cpp)
mpsgraph_batch(mpsgraph_passes channels_last.cpp epilogue.cpp extract.cpp lower.cpp patterns.cpp
  patterns/attention.cpp patterns/convolution.cpp patterns/gelu.cpp patterns/layer_norm.cpp
  patterns/softmax.cpp rewriter.cpp specialise.cpp)
