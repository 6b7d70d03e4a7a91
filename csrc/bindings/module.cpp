#include "bindings/bindings.h"

NB_MODULE(_core, module) {
  module.doc() = "The native half of mpsgraph. Nothing here is public.";
  mg::bind_errors(module);
  mg::bind_graph(module);
  mg::bind_runtime(module);
  mg::bind_packing(module);
  mg::bind_kernels(module);
  mg::bind_staging(module);
  mg::bind_shortcuts(module);
  mg::bind_export(module);
  mg::bind_interpreter(module);
}
