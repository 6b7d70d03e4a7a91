mpsgraph_planning_layer(ops)
mpsgraph_batch(mpsgraph_ops activations.cpp arrangement.cpp attention.cpp attention_general.cpp
  attention_grad.cpp autodiff.cpp control.cpp convolutions.cpp convolutions_unfold.cpp creation.cpp elementwise.cpp)
mpsgraph_batch(mpsgraph_ops elementwise_cast.cpp elementwise_complex.cpp
  elementwise_transcendental.cpp encoding.cpp fft.cpp gather.cpp gather_coordinates.cpp indexing.cpp
  kernels.cpp)
mpsgraph_batch(mpsgraph_ops logic.cpp normalization.cpp normalization_rows.cpp
  optim.cpp pooling.cpp products.cpp
  products_sparse.cpp random.cpp recurrent.cpp reduction.cpp)
mpsgraph_batch(mpsgraph_ops scans.cpp shapes.cpp sorting.cpp special_functions.cpp variables.cpp
  vision_detection.cpp vision_grid_sample.cpp vision_resize.cpp)
mpsgraph_batch(mpsgraph_ops control_loop.cpp linalg.cpp linalg_least_squares.cpp linalg_norm.cpp
  linalg_spectra.cpp products_quantized.cpp)
