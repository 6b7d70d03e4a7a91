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
