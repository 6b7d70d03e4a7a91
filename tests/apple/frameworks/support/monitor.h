// What tests see and steer: aborts, counters, injected faults and the imitated macOS version.
// standin/control.py is the Python side.
#pragma once
#include <atomic>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace standin {

// In place of a rule's number: a Mac may accept the call, but the stand-in cannot judge it.
inline constexpr char kUnsupported[] = "unsupported";

// Notes that a Mac would have ended the process. Unless a test takes the note, the process exits
// with SIGABRT's status, so catching the exception below hides nothing.
void record_abort(const std::string& rule, const std::string& message);

// Records the abort, then throws an NSException.
[[noreturn]] void abort_process(const std::string& rule, const std::string& message);

// A macro, so that the message is only built on failure.
#define REQUIRE(condition, rule, message) \
  ((condition) ? void() : ::standin::abort_process(rule, message))

void count(const char* counter, long amount = 1);

using Tally = std::map<std::string, long>;
// One "count name" line per nonzero entry, valid until the thread's next call.
const char* as_text(const Tally& tally);

enum class Fault {
  kGpu,
  kAllocation,
  kNoDefaultDevice,
  kNoDeviceList,
  kException,
  kNilShape,
  kOldGpu,
  kPrivateStorage,
  kWrongShape,
  kCount
};
// Whether this occasion is one that a test asked to fail.
bool should_fail(Fault fault);

struct Version {
  long major = 0, minor = 0;
  auto operator<=>(const Version&) const = default;
};
Version macos_version();

struct NewerApi {
  std::string_view owner, selector;
  Version introduced;
};
std::span<const NewerApi> newer_api();  // generated from api.json
bool is_too_new(std::string_view owner, std::string_view selector);

// Once Metal has been used, a forked child may not use it (B82).
void note_metal_in_use();
bool is_forked_child();

// Held during a call on an object that two threads must not use at once (B81).
class ExclusiveUse {
 public:
  using Owner = std::atomic<const void*>;
  ExclusiveUse(Owner& owner, const char* what);
  ExclusiveUse(const ExclusiveUse&) = delete;
  ~ExclusiveUse();

 private:
  Owner* held_ = nullptr;
};

}  // namespace standin
