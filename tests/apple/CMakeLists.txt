# The package, built on Linux against the stand-in. `run` drives this.
cmake_minimum_required(VERSION 3.25)
project(standin LANGUAGES CXX OBJCXX)

set(STANDIN_SANITIZE "" CACHE STRING "A sanitizer to build everything with, such as address")
set(STANDIN_PYTHONPATH "" CACHE STRING "The import path of the server")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_OBJCXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Threads REQUIRED)

set(kernel_compiler "${CMAKE_OBJCXX_COMPILER}")
if(STANDIN_SANITIZE)
  add_compile_options(-fsanitize=${STANDIN_SANITIZE} -g1 -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${STANDIN_SANITIZE})
  string(APPEND kernel_compiler " -fsanitize=${STANDIN_SANITIZE} -g1")
endif()
configure_file(standin-server.in standin-server @ONLY
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE)

# Generated now, so that no source has to wait for a build step.
set(generated "${CMAKE_BINARY_DIR}/generated")
execute_process(COMMAND_ERROR_IS_FATAL ANY
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/generate/headers.py" "${generated}"
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/generate/bridge.py" "${generated}/bridge.mm")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  api.json generate/headers.py generate/bridge.py)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS frameworks/*.cpp frameworks/*.mm)
add_library(standin SHARED ${sources} "${generated}/bridge.mm")
target_include_directories(standin SYSTEM PUBLIC include "${generated}")
target_include_directories(standin PRIVATE frameworks msl)
# Legacy dispatch looks methods up in C, so the runtime needs no objc_msgSend in assembly.
target_compile_options(standin PUBLIC "$<$<COMPILE_LANGUAGE:OBJCXX>:SHELL:\
-fobjc-runtime=gnustep-2.0 -fobjc-arc -fblocks -Xclang -fobjc-dispatch-method=legacy>")
# Apple's classes and protocols are implemented in part, on purpose.
target_compile_options(standin PRIVATE -Wall -Werror -UNDEBUG
  "$<$<COMPILE_LANGUAGE:OBJCXX>:-O0;-Wno-protocol;-Wno-incomplete-implementation>"
  "$<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-objc-protocol-property-synthesis;-Wno-nullability-completeness>"
  "$<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-objc-protocol-method-implementation>")
target_link_options(standin PUBLIC -fuse-ld=lld)
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(standin PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(apple_frameworks INTERFACE)
target_link_libraries(apple_frameworks INTERFACE standin)

file(GLOB probe_sources CONFIGURE_DEPENDS probe/*.mm)
# Linked as C++, since CMake 3.25 gives an Objective-C++ program no library search path on Linux.
add_executable(standin-probe ${probe_sources})
target_compile_options(standin-probe PRIVATE -O0 -Wall -Werror)
target_link_libraries(standin-probe PRIVATE apple_frameworks)
set_target_properties(standin-probe PROPERTIES UNITY_BUILD ON LINKER_LANGUAGE CXX)

# This build is for Metal. The wheel's tests and scripts/fuzz cover the CPU's wider vectors.
set(MPSGRAPH_CUDA OFF)
set(MPSGRAPH_AVX OFF)
add_subdirectory(../.. package)

# nanobind's own code is slow to optimise, and no test here waits for it.
target_compile_options(nanobind-static PRIVATE -O0)
# Optimising instrumented code takes far longer than it saves, except in the CPU's kernels.
if(STANDIN_SANITIZE)
  foreach(target _core mpsgraph_graph mpsgraph_ops mpsgraph_passes mpsgraph_loops
      mpsgraph_runtime mpsgraph_metal mpsgraph_interpreter)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endif()
