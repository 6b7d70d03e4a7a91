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
  const int64_t channels = x.type.shape.back();
  const int64_t alignment = std::gcd(x.start.alignment(), dy.start.alignment());
  const int64_t width = std::gcd<int64_t>(channels, alignment / itemsize(x.type.dtype));
  Source source = Window(attrs, x.type.shape, dy.type.shape, attrs.ints("kernel")).source();
  source.type("T", x.type.dtype).number("kChannels", channels);
  source.number("V", width).include("pooling_gradient");
  const Ref choices = job.planner.workspace(dy.type.size());
  job.planner.add_kernel(source, "choose_taps", Grid::covering(dy.type.size() / width).early(),
                         {choices, x.start});
  job.planner.add_kernel(source, "max_pool_gradient", Grid::covering(x.type.size() / width).early(),
                         {job.outputs[0].start, choices, dy.start});
}

}  // namespace mg::cuda
