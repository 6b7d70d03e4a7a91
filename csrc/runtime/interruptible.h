// Long work, such as a compile, that Ctrl-C and a timeout can always end.
#pragma once

#include <functional>

#include "runtime/ticket.h"

namespace mg {

// Runs `work` on a thread of its own and waits, so even a library that cannot be interrupted does
// not hold the caller. If the wait raises, the work goes on until its next check_cancelled(), so it
// must own all that it uses.
void run_interruptibly(std::function<void()> work, double timeout = kForever);

template <class Work>
auto compute_interruptibly(Work work, double timeout = kForever) {
  const auto result = std::make_shared<decltype(work())>();
  run_interruptibly([result, work = std::move(work)] { *result = work(); }, timeout);
  return std::move(*result);
}

}  // namespace mg
