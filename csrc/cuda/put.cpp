#include "cuda/compile.h"
#include "cuda/plan.h"
#include "passes/in_place.h"

namespace mg::cuda {

std::unique_ptr<Step> compile_put(const Gpu& gpu, const Graph& graph) {
  const ContextScope scope(gpu);
  const PutLayout at(graph);
  Source source;
  source.line("using T = u", 8 * at.word_bytes, ";")
      .number("kSaves", at.saves)
      .number("kWrites", at.writes);
  const auto binding = [](uint32_t index) { return Ref{Ref::kFirstBinding + index, 0}; };
  std::vector<Ref> arguments = {binding(0), binding(1), binding(2), at.saves ? binding(3) : Ref{}};
  for (int64_t number : {at.outer, at.length, at.count, at.inner, at.saved_rows / at.word_bytes}) {
    arguments.push_back(Ref::number(number));
  }
  Planner planner(gpu, {}, 0);
  planner.begin_task(text("put ", graph.type(graph.results[0])));
  planner.add_kernel(source.include("put"), "put", Grid::covering(at.words()).early(),
                     std::move(arguments));
  return make_plan_in_place(gpu, planner.finish(), at.saves);
}

}  // namespace mg::cuda
