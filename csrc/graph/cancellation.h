// Lets long work on this thread find out that nobody wants it any more.
#pragma once

#include <functional>

namespace mg {

// While it lives, check_cancelled() on this thread calls `check`, which throws to end the work.
class CancellationScope {
 public:
  explicit CancellationScope(std::function<void()> check);
  CancellationScope(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  friend void check_cancelled();
  const std::function<void()> check_;
  const CancellationScope* const outer_;
};

// Cheap enough to call for each node, kernel or turn of a loop.
void check_cancelled();

}  // namespace mg
