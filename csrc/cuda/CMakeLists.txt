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
