cmake_minimum_required(VERSION 3.25)
set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "The oldest macOS that the build runs on")
project(mpsgraph LANGUAGES CXX)
if(APPLE)
  # CMake wants a language enabled above every target that links code written in it.
  enable_language(OBJCXX)
endif()

option(MPSGRAPH_WERROR "Treat warnings as errors" OFF)
option(MPSGRAPH_CUDA "Build the CUDA backend, on Linux" ON)
option(MPSGRAPH_AVX "Build the CPU's routines for AVX2 and AVX-512 too, on x86-64" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 COMPONENTS Interpreter Development.Module REQUIRED)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Outside a wheel build, `site/` is a folder to put on the import path.
set(MPSGRAPH_PACKAGE_DIR "${CMAKE_BINARY_DIR}/site/mpsgraph")

add_library(mpsgraph_settings INTERFACE)
target_include_directories(mpsgraph_settings INTERFACE "${PROJECT_SOURCE_DIR}/csrc")
target_compile_options(mpsgraph_settings INTERFACE
  -Wall -Wextra $<$<BOOL:${MPSGRAPH_WERROR}>:-Werror>)
target_link_libraries(mpsgraph_settings INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# A compiler cache saves more than a precompiled header does, and one would spoil its hits.
function(mpsgraph_precompile target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/csrc/precompiled.h>")
  endif()
endfunction()

# Headers and their templates are most of a small file's work, so the files named in one call are
# compiled together, and their own names must differ, even in unnamed namespaces. A file that no
# call names is compiled alone, so adding one cannot break another.
function(mpsgraph_batch target first)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  string(MAKE_C_IDENTIFIER "${first}" group)
  set_source_files_properties(${first} ${ARGN} PROPERTIES UNITY_GROUP "${group}")
  # GCC takes a batch's files for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
target_link_libraries(_core PRIVATE mpsgraph_settings)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${MPSGRAPH_PACKAGE_DIR}")
# scripts/test-threads replaces gil.cpp's object, so it is in no batch.
mpsgraph_batch(_core csrc/bindings/arrays.cpp csrc/bindings/direct_call.cpp csrc/bindings/dlpack.cpp
  csrc/bindings/errors.cpp csrc/bindings/executable.cpp csrc/bindings/export.cpp
  csrc/bindings/graph.cpp csrc/bindings/kernel.cpp csrc/bindings/module.cpp
  csrc/bindings/packing.cpp csrc/bindings/runtime.cpp)
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
# The interpreter must be quick, and round as NumPy does. nanobind's modules are built for size.
file(GLOB interpreter_sources CONFIGURE_DEPENDS csrc/bindings/interpreter/*.cpp)
add_library(mpsgraph_interpreter OBJECT ${interpreter_sources})
target_link_libraries(mpsgraph_interpreter PRIVATE mpsgraph_settings nanobind-static)
target_compile_options(mpsgraph_interpreter PRIVATE -O2 -fno-strict-aliasing -ffp-contract=off)
target_compile_definitions(mpsgraph_interpreter PRIVATE
  $<TARGET_PROPERTY:mpsgraph_cpu,COMPILE_DEFINITIONS>)
mpsgraph_batch(mpsgraph_interpreter ${interpreter_sources})
target_link_libraries(_core PRIVATE mpsgraph_interpreter)
install(TARGETS _core LIBRARY DESTINATION mpsgraph)

# Makes the target mpsgraph_<name> of the current folder's sources that match the patterns.
function(mpsgraph_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(mpsgraph_${name} OBJECT ${sources})
  target_link_libraries(mpsgraph_${name} PUBLIC mpsgraph_settings)
  mpsgraph_precompile(mpsgraph_${name})
  target_link_libraries(_core PRIVATE mpsgraph_${name})
endfunction()

# This code runs while planning only, so a quick build matters more than its speed.
function(mpsgraph_planning_layer name)
  mpsgraph_layer(${name} *.cpp)
  target_compile_options(mpsgraph_${name} PRIVATE -O1)
endfunction()

# <folder>/<family>.cpp defines <family>_<kind>(), and <kind>.inc lists them for `reader`.
function(mpsgraph_list_families kind folder reader)
  file(GLOB families CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(TRANSFORM families REPLACE "^.*/([a-z0-9_]+)\\.cpp$" "MG_FAMILY(\\1_${kind})")
  list(JOIN families "\n" families)
  file(CONFIGURE OUTPUT ${kind}.inc CONTENT "@families@\n" @ONLY)
  set_source_files_properties(${reader} PROPERTIES INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

file(GLOB layers CONFIGURE_DEPENDS csrc/*/CMakeLists.txt)
foreach(layer IN LISTS layers)
  cmake_path(GET layer PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()

if(NOT SKBUILD)
  file(MAKE_DIRECTORY "${MPSGRAPH_PACKAGE_DIR}")
  file(GLOB entries CONFIGURE_DEPENDS python/mpsgraph/*)
  list(FILTER entries EXCLUDE REGEX "__pycache__$")
  foreach(entry IN LISTS entries)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK "${entry}" "${MPSGRAPH_PACKAGE_DIR}/${name}" SYMBOLIC)
  endforeach()
endif()
