// The value of a variable, which all executables of its graph share.
#pragma once

#include "runtime/array.h"

namespace mg {

// A variable's place on one device. A run that assigns the whole variable gives it other memory, so
// memory() is good only for as long as the lock, or a claim on the variable, is held.
class Home : public Buffer {
 public:
  Home(Context& context, size_t nbytes);

  // What a run has replaced: the whole value, or rows that `put` writes back (see PutLayout).
  struct Change {
    const Ticket* run;
    BufferPtr old;
    std::shared_ptr<Step> put = {};
    size_t rows_offset = 0;
  };

  // All that follows needs the lock.

  const BufferPtr& storage() const { return storage_; }
  // Returns the storage that it had.
  BufferPtr exchange(BufferPtr next);

  // Each run that is recorded ahead of its commit holds a copy, since it needs the storage to stay.
  const std::shared_ptr<int> pin = std::make_shared<int>();
  // On a GPU, a run is encoded before the one ahead of it is known to have succeeded.
  std::vector<Change> changes;  // of such runs, oldest first
  size_t writers = 0;           // how many of them assign it
  // When one of them fails, so does every run that has used the variable since. It is spoilt until
  // the last writer has ended and the changes are undone.
  bool is_spoilt = false;
  uint64_t failures = 0;
  std::optional<Error> last_failure;

 private:
  BufferPtr storage_;
};
using HomePtr = std::shared_ptr<Home>;

// The `state` attribute of a `variable` node. Graphs hold it as const, hence `mutable`.
class VariableState : public Payload {
 public:
  // Starts on the CPU with a copy of `value`.
  explicit VariableState(const Array& value);

  // Where it lives while `context` uses it. A run that is committed there moves it in.
  HomePtr home_on(Context& context) const;

  const TensorType type;
  // Where the value is, once all committed work is done. It needs the lock; see copy_array.
  mutable Array current;

 private:
  mutable std::map<const Context*, std::weak_ptr<Home>> homes_;
};
using VariablePtr = std::shared_ptr<const VariableState>;

}  // namespace mg
