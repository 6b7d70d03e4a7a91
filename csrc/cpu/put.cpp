#include "cpu/put.h"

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
    const std::byte* updates = host_address(inputs[1]);
    std::byte *x = host_address(outputs[0]),
              *saved = at_.saves ? host_address(outputs[1]) : nullptr;
    const size_t run = at_.inner * at_.word_bytes;
    if (saved) std::memcpy(saved, indices, at_.count * sizeof *indices);
    for (int64_t outer = 0; outer < at_.outer; ++outer) {
      for (int64_t i = 0; i < at_.count; ++i) {
        if (indices[i] >= at_.length) continue;
        std::byte* row = x + (outer * at_.length + indices[i]) * run;
        const size_t offset = (outer * at_.count + i) * run;
        if (saved) std::memcpy(saved + at_.saved_rows + offset, row, run);
        if (at_.writes) std::memcpy(row, updates + offset, run);
      }
    }
  }

 private:
  const PutLayout at_;
};

}  // namespace

std::unique_ptr<Step> make_put(const Graph& graph) { return std::make_unique<PutStep>(graph); }

}  // namespace mg::cpu
