if(APPLE AND NOT TARGET apple_frameworks)
  add_library(apple_frameworks INTERFACE)
  target_compile_options(apple_frameworks INTERFACE $<$<COMPILE_LANGUAGE:OBJCXX>:-fobjc-arc>)
  # Without CoreGraphics a command-line process may get no default device (B101).
  foreach(framework
      Foundation CoreGraphics Metal MetalPerformanceShaders MetalPerformanceShadersGraph)
    target_link_libraries(apple_frameworks INTERFACE "-framework ${framework}")
  endforeach()
  target_link_libraries(apple_frameworks INTERFACE objc)
endif()

# The .cpp files know what Metal can do, on any platform. The .mm files do it.
if(TARGET apple_frameworks)
  mpsgraph_layer(metal *.cpp *.mm)
  mpsgraph_batch(mpsgraph_metal argwhere.mm commands.mm device.mm executable.mm kernel.mm memory.mm
    objc.mm tensor.mm translator.mm)
  mpsgraph_batch(mpsgraph_metal ops/activations.mm ops/arrangement.mm ops/attention.mm
    ops/control.mm ops/convolutions.mm ops/creation.mm ops/elementwise.mm
    ops/elementwise_transcendental.mm ops/encoding.mm ops/fft.mm ops/gather.mm ops/indexing.mm)
  mpsgraph_batch(mpsgraph_metal ops/logic.mm ops/normalization.mm ops/optim.mm ops/pooling.mm
    ops/products.mm ops/random.mm ops/recurrent.mm ops/reduction.mm ops/scans.mm ops/shapes.mm
    ops/sorting.mm ops/vision.mm)
  set_target_properties(mpsgraph_metal PROPERTIES
    OBJCXX_STANDARD 20 OBJCXX_STANDARD_REQUIRED ON OBJCXX_VISIBILITY_PRESET hidden)
  # A translation that ops.def does not list has no prototype.
  target_compile_options(mpsgraph_metal PRIVATE $<$<COMPILE_LANGUAGE:OBJCXX>:-Werror=missing-prototypes>)
  target_link_libraries(mpsgraph_metal PUBLIC apple_frameworks)
  target_compile_definitions(_core PRIVATE MPSGRAPH_HAS_METAL)
else()
  mpsgraph_layer(metal *.cpp)
endif()
# The time goes to Apple's code, so a quick build matters more than the speed of ours.
target_compile_options(mpsgraph_metal PRIVATE -O1)
