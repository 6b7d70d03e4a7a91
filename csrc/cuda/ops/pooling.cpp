#include <numeric>

#include "cuda/ops/ops.h"
#include "cuda/ops/window.h"

namespace mg::cuda {
namespace {

void add_pool(const Job& job, bool averages) {
  const Operand &x = job.inputs[0], &out = job.outputs[0];
  const int64_t channels = x.type.shape.back();
  const int64_t width = std::gcd<int64_t>(channels, x.start.alignment() / itemsize(x.type.dtype));
  const Attrs& attrs = job.node.attrs;
  Source source = Window(attrs, x.type.shape, out.type.shape, attrs.ints("kernel")).source();
  source.type("T", x.type.dtype).number("kChannels", channels).number("kWidth", width);
  source.number("kAverages", averages).number("kCountsPadding", attrs.flag("count_padding"));
  job.planner.add_kernel(source.include("pooling"), "pool",
                         Grid::covering(out.type.size() / width).early(), {out.start, x.start});
}

}  // namespace

void add_max_pool(const Job& job) { add_pool(job, false); }
void add_avg_pool(const Job& job) { add_pool(job, true); }

void add_max_pool_gradient(const Job& job) {
  const Operand &x = job.inputs[0], &dy = job.inputs[1];
  const Attrs& attrs = job.node.attrs;
  Source source = Window(attrs, x.type.shape, dy.type.shape, attrs.ints("kernel")).source();
  source.type("T", x.type.dtype).number("kChannels", x.type.shape.back());
  source.include("reduction").include("pooling_gradient");
  job.planner.add_kernel(source, "max_pool_gradient", Grid::covering(x.type.size()),
                         {job.outputs[0].start, x.start, dy.start});
}

}  // namespace mg::cuda
