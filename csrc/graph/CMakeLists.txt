mpsgraph_layer(graph *.cpp)
mpsgraph_batch(mpsgraph_graph)
# This code runs while planning only, so a quick build matters more than its speed.
target_compile_options(mpsgraph_graph PRIVATE -O1)

# <folder>/<family>.cpp defines <family>_<folder>(); <folder>.inc lists them for `reader`.
function(list_families folder reader)
  file(GLOB families CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(TRANSFORM families REPLACE "^.*/([a-z0-9_]+)\\.cpp$" "MG_FAMILY(\\1_${folder})")
  list(JOIN families "\n" families)
  file(CONFIGURE OUTPUT ${folder}.inc CONTENT "@families@\n" @ONLY)
  set_source_files_properties(${reader} PROPERTIES INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

list_families(ops op.cpp)
list_families(patterns passes/patterns.cpp)
