// The Itanium ABI's guards of function-local statics, for this module alone. With the library's
// own, a process that forks while another thread initialises one waits for that thread for ever.
// These note which process began, so that a child begins again.
#include <unistd.h>

#include <cstdint>

namespace {

struct Guard {
  uint8_t is_done;  // the compiler tests this byte itself
  int32_t process;
};
static_assert(sizeof(Guard) == sizeof(uint64_t));

}  // namespace

extern "C" {

int __cxa_guard_acquire(void* address) {
  Guard& guard = *static_cast<Guard*>(address);
  const int32_t own = getpid();
  while (!__atomic_load_n(&guard.is_done, __ATOMIC_ACQUIRE)) {
    if (__atomic_exchange_n(&guard.process, own, __ATOMIC_ACQUIRE) != own) return 1;
    usleep(50);
  }
  return 0;
}

void __cxa_guard_release(void* address) {
  __atomic_store_n(&static_cast<Guard*>(address)->is_done, 1, __ATOMIC_RELEASE);
}

void __cxa_guard_abort(void* address) {
  __atomic_store_n(&static_cast<Guard*>(address)->process, 0, __ATOMIC_RELEASE);
}

}  // extern "C"
