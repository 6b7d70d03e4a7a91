if(NOT MPSGRAPH_CUDA OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

mpsgraph_layer(cuda *.cpp)
target_compile_options(mpsgraph_cuda PRIVATE -O1)
target_compile_definitions(_core PRIVATE MPSGRAPH_HAS_CUDA)

# helper/ is a program of its own, which lies beside the module.
get_target_property(sources mpsgraph_cuda SOURCES)
list(FILTER sources EXCLUDE REGEX "/helper/main.cpp$")
set_property(TARGET mpsgraph_cuda PROPERTY SOURCES ${sources})
add_executable(mpsgraph-nvrtc helper/main.cpp library.cpp)
target_compile_options(mpsgraph-nvrtc PRIVATE -O1)
target_link_libraries(mpsgraph-nvrtc PRIVATE mpsgraph_settings)
set_target_properties(mpsgraph-nvrtc PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${MPSGRAPH_PACKAGE_DIR}")
install(TARGETS mpsgraph-nvrtc RUNTIME DESTINATION mpsgraph)

# device/*.cu is compiled at run time, so the module holds it as text.
file(GLOB device_files CONFIGURE_DEPENDS device/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
set(entries "")
foreach(file IN LISTS device_files)
  cmake_path(GET file STEM name)
  file(READ "${file}" code)
  string(APPEND entries "{\"${name}\", R\"cu(${code})cu\"},\n")
endforeach()
file(CONFIGURE OUTPUT device_files.inc CONTENT "@entries@" @ONLY)
set_source_files_properties(source.cpp PROPERTIES INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
mpsgraph_batch(mpsgraph_cuda backend.cpp compile.cpp compiler.cpp cross_entropy.cpp
  custom_kernel.cpp disk_cache.cpp driver.cpp nvrtc_process.cpp op_table.cpp plan.cpp)
mpsgraph_batch(mpsgraph_cuda planner.cpp put.cpp replay.cpp small_products.cpp stream.cpp
  loops/column_loops.cpp loops/waves.cpp)
mpsgraph_batch(mpsgraph_cuda loops/loop_writer.cpp loops/loops.cpp)
mpsgraph_batch(mpsgraph_cuda ops/attention.cpp ops/convolutions.cpp ops/convolutions_cudnn_api.cpp
  ops/convolutions_depthwise.cpp ops/convolutions_depthwise_weights.cpp ops/epilogue.cpp
  ops/gather.cpp ops/linalg_libraries.cpp ops/linalg_stacks.cpp ops/lines.cpp)
mpsgraph_batch(mpsgraph_cuda ops/convolutions_own.cpp ops/fft.cpp ops/interpolation.cpp
  ops/normalization.cpp ops/pooling.cpp ops/products.cpp ops/products_cublas.cpp
  ops/products_quantized.cpp ops/products_tiled.cpp ops/products_tiling.cpp)
mpsgraph_batch(mpsgraph_cuda ops/products_vector.cpp ops/scans.cpp ops/sorting.cpp
  ops/tensor_map.cpp ops/window.cpp)
