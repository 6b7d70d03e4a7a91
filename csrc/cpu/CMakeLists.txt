# Files named *.simd.cpp are compiled once per instruction set (see isa.h), the rest once.
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.cpp)
mpsgraph_layer(cpu *.cpp)
target_compile_definitions(mpsgraph_cpu PRIVATE MG_ISA=baseline)
set(cpu_options -O2 -fno-math-errno -fno-strict-aliasing -ffp-contract=off)
target_compile_options(mpsgraph_cpu PRIVATE ${cpu_options})
set(cpu_targets mpsgraph_cpu)

# A linker keeps the first copy of an inline function that it meets. Archives come after all plain
# objects, here in rising order, so no code gets a copy that needs more than it does itself.
function(mpsgraph_instruction_set name)
  add_library(mpsgraph_cpu_${name} STATIC ${simd_sources})
  target_compile_definitions(mpsgraph_cpu_${name} PRIVATE MG_ISA=${name})
  target_compile_options(mpsgraph_cpu_${name} PRIVATE ${cpu_options} ${ARGN})
  target_link_libraries(mpsgraph_cpu_${name} PRIVATE mpsgraph_settings)
  target_link_libraries(_core PRIVATE mpsgraph_cpu_${name})
  set(cpu_targets ${cpu_targets} mpsgraph_cpu_${name} PARENT_SCOPE)
endfunction()

if(MPSGRAPH_AVX AND NOT APPLE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  mpsgraph_instruction_set(avx2 ${avx2})
  mpsgraph_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_compile_definitions(mpsgraph_cpu PRIVATE MG_HAS_AVX)
endif()

include(dense/dense.cmake)
target_compile_definitions(_core PRIVATE MPSGRAPH_HAS_CPU)
mpsgraph_batch(mpsgraph_cpu device.cpp isa.cpp ops.cpp plan.cpp put.cpp loops/loop_kernel.cpp
  loops/program.cpp)
mpsgraph_batch(mpsgraph_cpu loops/chain_writer.cpp loops/short_rows.cpp loops/tile_graph.cpp)
mpsgraph_batch(mpsgraph_cpu dense/attention.cpp dense/attention_grad.cpp dense/convolutions.cpp
  dense/convolutions_depthwise.cpp dense/convolutions_input_grad.cpp dense/dense_kernel.cpp
  dense/group_norm.cpp dense/interpolation.cpp dense/pooling.cpp)
mpsgraph_batch(mpsgraph_cpu dense/convolutions_line.cpp dense/convolutions_winograd.cpp
  dense/products_bytes.cpp dense/products_quantized.cpp dense/products_symmetric.cpp
  dense/products_transposed.cpp dense/products_vector.cpp dense/windows.cpp)
mpsgraph_batch(mpsgraph_cpu dense/convolutions_weight_grad.cpp dense/products.cpp)
mpsgraph_batch(mpsgraph_cpu kernels/activations_softmax.cpp kernels/encoding.cpp kernels/fft.cpp
  kernels/gather.cpp kernels/linalg_lapack.cpp kernels/linalg_least_squares.cpp
  kernels/linalg_solve.cpp kernels/linalg_spectra.cpp kernels/normalization.cpp)
mpsgraph_batch(mpsgraph_cpu kernels/normalization_rows.cpp kernels/scans.cpp kernels/searching.cpp
  kernels/sorting.cpp kernels/sorting_quick.cpp)
