// Quantisation to the range of the data.
#include "cpu/kernels/encoding.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/kernels.h"
#include "cpu/pool.h"

namespace mg::cpu {
namespace {

class QuantizeToFit : public Kernel {
 public:
  explicit QuantizeToFit(int64_t size)
      : routines_(MG_FOR_ACTIVE_ISA(encoding_table)()), size_(size), tasks_(task_count(size, 1)) {
    scratch_bytes = tasks_ * sizeof(Extremes);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const float* x = as<float>(inputs[0]);
    Extremes* found = as<Extremes>(scratch);
    parallel_for(tasks_, [&](int64_t task, int) {
      found[task] = routines_.extremes(x + start(task), start(task + 1) - start(task));
    });
    const auto [low, high] = routines_.extremes(as<float>(scratch), 2 * tasks_);
    const float span = high - low;
    const float scale = span == 0 ? 1 : std::isinf(span) ? high / 255 - low / 255 : span / 255;
    const float zero = std::min(std::rint(-low / scale), 255.f);  // NaN stays
    parallel_for(tasks_, [&](int64_t task, int) {
      routines_.quantize(x + start(task), start(task + 1) - start(task), scale, zero,
                         as<uint8_t>(outputs[0]) + start(task));
    });
    *as<float>(outputs[1]) = scale;
    *as<uint8_t>(outputs[2]) = std::isnan(zero) ? 0 : uint8_t(zero);
  }

 private:
  int64_t start(int64_t task) const { return size_ * task / tasks_; }

  const EncodingRoutines& routines_;
  const int64_t size_, tasks_;
};

}  // namespace

bool supports_quantize_to_fit(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32;
}

std::unique_ptr<Kernel> prepare_quantize_to_fit(const KernelRequest& request) {
  return std::make_unique<QuantizeToFit>(request.input_type(0).size());
}

}  // namespace mg::cpu
