#include "runtime/variable.h"

#include <utility>

#include "runtime/host.h"

namespace mg {

Home::Home(Context& context, size_t nbytes) : Buffer(context, nbytes) {
  is_home = true;
  exchange(Buffer::allocate(context, nbytes));
}

BufferPtr Home::exchange(BufferPtr next) {
  memory_ = next->memory();
  return std::exchange(storage_, std::move(next));
}

VariableState::VariableState(const Array& value) : type(value.type) {
  check_limits("variable", type);
  current = {home_on(cpu_context()), 0, type};
  copy_array(current, value);
}

HomePtr VariableState::home_on(Context& context) const {
  HomePtr fresh;
  while (true) {
    Lock lock = lock_runtime();
    std::weak_ptr<Home>& known = homes_[&context];
    HomePtr home = known.lock();
    if (!home) known = home = fresh;
    lock.unlock();
    if (home) return home;
    fresh = std::make_shared<Home>(context, type.nbytes());
  }
}

}  // namespace mg
