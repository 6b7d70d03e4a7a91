mpsgraph_layer(runtime *.cpp)
mpsgraph_batch(mpsgraph_runtime array.cpp assignments.cpp backend.cpp buckets.cpp
  command_buffer.cpp context.cpp event.cpp executable.cpp hazards.cpp host.cpp job.cpp)
mpsgraph_batch(mpsgraph_runtime packing.cpp plan.cpp pool.cpp queue.cpp region.cpp split.cpp
  ticket.cpp transfer.cpp variable.cpp)
target_compile_options(mpsgraph_runtime PRIVATE -O2)
