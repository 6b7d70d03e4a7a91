#include "cpu/put.h"

#include <algorithm>
#include <cstring>

#include "cpu/memory.h"
#include "passes/in_place.h"

namespace mg::cpu {
namespace {

class PutStep final : public Step {
 public:
  explicit PutStep(const Graph& graph) : at_(graph) {}

  void encode(Encoder&, Bindings inputs, Bindings outputs) override {
    const auto* indices = reinterpret_cast<const uint32_t*>(host_address(inputs[0]));
    const std::byte* from = host_address(inputs[1]);
    const size_t run = at_.inner * at_.word_bytes;
    for (int64_t outer = 0; outer < at_.outer; ++outer) {
      for (int64_t i = 0; i < at_.count; ++i, from += run) {
        const int64_t row = outer * at_.length + std::min<int64_t>(indices[i], at_.length - 1);
        std::memcpy(host_address(outputs[0]) + row * run, from, run);
      }
    }
  }

 private:
  const PutLayout at_;
};

}  // namespace

std::unique_ptr<Step> make_put(const Graph& graph) { return std::make_unique<PutStep>(graph); }

}  // namespace mg::cpu
