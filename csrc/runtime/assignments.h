// The variables of one run. Its assignments take effect together or not at all, and copy no
// variable: a new value takes the old one's place, and small writes go straight to the variable.
// Either way, what they replace is kept until the run has succeeded.
#pragma once

#include "runtime/plan.h"
#include "runtime/variable.h"

namespace mg {

class Assignments {
 public:
  struct Variable {
    VariablePtr state;
    HomePtr home;
    BufferPtr storage = {};  // as the run found it
    uint64_t failures = 0;   // of the home, at that time
  };

  std::vector<Variable> variables;  // in the order of the plan's last parameters
  std::vector<size_t> assigned;     // per assigned result, an index into `variables`

  // Encoding. It begins by appending the variables to `inputs`, and their next values to `outputs`.
  // Once that is called, take_effect or undo must end it.
  void begin(Execution& execution, const Plan& plan, const Ticket& run,
             std::vector<Binding>& inputs, std::vector<Binding>& outputs);
  // Runs a stage of `put`, saving the old rows, if it writes to a variable. Returns whether it did.
  bool put(Execution& execution, const Stage& stage, Bindings inputs, Binding x);
  void take_effect(Execution& execution);
  void undo(Execution& execution);

  // After the device is done, with any failure that encoding did not foresee. Returns that, or the
  // failure of an earlier run whose assignments this one has used.
  std::optional<Error> settle(std::optional<Error> failure);

 private:
  struct Change {
    Home* home;
    Home::Change replaced;
  };

  void put_rows_back(Encoder& encoder);
  void watch_for_forks();
  void publish(const Context& context);

  const Ticket* run_ = nullptr;        // set once it has begun
  bool is_recorded_ = false;           // ahead of its commit
  bool is_pending_ = false;            // the device may yet fail it
  std::optional<Error> late_failure_;  // of take_effect or undo
  std::vector<size_t> next_values_;    // per assigned variable: its lease, or kInPlace
  std::vector<std::pair<Memory*, Home*>> in_place_;
  std::vector<Change> changes_;
  std::vector<std::shared_ptr<int>> pins_;
};

}  // namespace mg
