#include "graph/cancellation.h"

#include <utility>

namespace mg {
namespace {

thread_local const CancellationScope* innermost = nullptr;

}  // namespace

CancellationScope::CancellationScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

CancellationScope::~CancellationScope() { innermost = outer_; }

void check_cancelled() {
  if (innermost) innermost->check_();
}

}  // namespace mg
