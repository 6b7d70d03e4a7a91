mpsgraph_layer(runtime *.cpp)
mpsgraph_batch(mpsgraph_runtime)
target_compile_options(mpsgraph_runtime PRIVATE -O2)
