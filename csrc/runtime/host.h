// Reads and writes by the host. They wait for committed work on their memory, and only that.
#pragma once

#include <functional>

#include "runtime/array.h"

namespace mg {

// Whether it can be read now, as far as that shows without the lock.
inline bool is_surely_readable(const Array& array) {
  return is_runtime_idle() && !array.buffer->may_have_producer() && !array.context().is_lost();
}

// Waits for the work that writes it, or for all work on it. Raises the failure of the run that
// made it, or RuntimeError if that is not committed.
void wait_for_array(const Array& array, bool for_readers_too = false, double timeout = kForever);

// Raises unless `to` is writable and both have one type. Work committed meanwhile waits for the
// copy. Both arguments are read under the lock, so either may be a variable's current array.
void copy_array(const Array& to, const Array& from, double timeout = kForever);
// Waits for the work on these arrays, and holds back all later work that conflicts with it while
// `use` reads or writes them with transfer(). They are read under the lock, as in copy_array.
// Do not call it on a thread that runs signal handlers, which might wait for these arrays.
void hold_arrays(const std::vector<const Array*>& arrays, bool writes,
                 const std::function<void(const std::vector<Array>&)>& use);
// Raises unless the two are equal.
void check_copy(const TensorType& to, const TensorType& from);

// A fork waits while one of these lives, so that the child has all of some writes or none.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace mg
