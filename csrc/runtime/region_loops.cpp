// Encodes loops, turn by turn.
#include <algorithm>
#include <utility>

#include "graph/cancellation.h"
#include "runtime/region.h"

namespace mg {
namespace {

Binding moved_by(Binding binding, size_t nbytes) {
  return {binding.memory, binding.offset + nbytes};
}

// The bindings of a loop's body. A carry that the body can overwrite lives in the loop's output.
// Any other is written to a second buffer and to that output in alternation.
class Turns {
 public:
  Turns(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs)
      : loans(execution),
        parameters(inputs.begin() + stage.first_carry, inputs.end()),
        results(stage.first_carry + outputs.size()),
        execution_(execution),
        stage_(stage),
        outputs_(outputs),
        others_(outputs.begin(), outputs.begin() + stage.is_in_place.size()) {
    for (size_t i = 0; i < others_.size(); ++i) {
      Binding& next = results[stage.first_carry + i];
      next = stage.is_in_place[i] ? outputs[i] : loans.take(stage.output_bytes[i]);
      if (!stage.is_in_place[i]) continue;
      execution.copy(next, parameters[i], stage.output_bytes[i]);
      parameters[i] = next;
    }
    ++execution.loop_depth;
  }
  ~Turns() { --execution_.loop_depth; }

  void encode() {
    check_cancelled();
    stage_.regions[0].encode(execution_, parameters, results);
    for (size_t i = 0; i < others_.size(); ++i) {
      parameters[i] = results[stage_.first_carry + i];
      results[stage_.first_carry + i] = std::exchange(others_[i], parameters[i]);
    }
  }

  void end() {
    for (size_t i = 0; i < others_.size(); ++i) {
      execution_.copy(outputs_[i], parameters[i], stage_.output_bytes[i]);
    }
  }

  Loans loans;
  std::vector<Binding> parameters, results;

 private:
  Execution& execution_;
  const Stage& stage_;
  const Bindings outputs_;
  std::vector<Binding> others_;  // per carry, where the turn after the next will write it
};

// Hands the turns of a long loop to the device in batches. It waits for each while the next is
// queued, so that the device always has work and at most two batches hold memory.
class Batches {
 public:
  explicit Batches(Execution& execution) : execution_(execution), loans_(execution) {}

  // Returns whether a batch has been seen to end with a fault. `status` is null if none can.
  bool commit(Binding status) {
    if (status.memory) {
      if (!spare_word_.memory) spare_word_ = loans_.take(sizeof(int32_t));
      execution_.copy(spare_word_, status, sizeof(int32_t));
    }
    std::unique_ptr<Fence> fence = execution_.encoder.commit();
    const bool has_fault = wait();
    fence_ = std::move(fence);
    std::swap(word_, spare_word_);
    return has_fault;
  }

  // For the last batch that was committed.
  bool wait() {
    while (fence_ && !fence_->wait(1.0)) {
    }
    int32_t status = 0;
    if (word_.memory) execution_.context.device.download(&status, word_, sizeof status);
    return status != 0;
  }

 private:
  Execution& execution_;
  Loans loans_;
  std::unique_ptr<Fence> fence_;
  Binding word_, spare_word_;  // a copy of the status, which later turns leave alone
};

// The rows that a loop did not reach are read by later steps, which may trust them as indices.
void repeat_rows(Execution& execution, Binding rows, size_t nbytes, size_t written, bool reverse) {
  for (size_t more; (more = std::min(written, nbytes - written)) > 0; written += more) {
    execution.copy(moved_by(rows, reverse ? nbytes - written - more : written),
                   moved_by(rows, reverse ? nbytes - more : 0), more);
  }
}

}  // namespace

void encode_while(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs) {
  Turns turns(execution, stage, inputs, outputs);
  turns.results[0] = turns.loans.take(1);
  for (Binding holds = inputs[0]; execution.read_predicate(holds); holds = turns.results[0]) {
    turns.encode();
  }
  turns.end();
}

void encode_counted(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs) {
  Turns turns(execution, stage, inputs, outputs);
  Batches batches(execution);
  const size_t carries = stage.is_in_place.size(), sliced = stage.sliced_bytes.size();
  const auto stacked_bytes = [&](size_t i) { return stage.output_bytes[i] / stage.length; };

  // A GPU's steps get their rows in buffers that stay the same, because CUDA replays launches by
  // their addresses, and MPSGraph cannot always start at an offset (B74, B90).
  const bool stages_rows = !execution.context.is_cpu;
  for (size_t i = 0; stages_rows && i < sliced; ++i) {
    turns.parameters[carries + i] = turns.loans.take(stage.sliced_bytes[i]);
  }
  for (size_t i = carries; stages_rows && i < outputs.size(); ++i) {
    turns.results[i] = turns.loans.take(stacked_bytes(i));
  }

  int64_t done = 0;
  for (bool has_fault = false; done < stage.length && !has_fault;) {
    const int64_t row = stage.reverse ? stage.length - 1 - done : done;
    for (size_t i = 0; i < sliced; ++i) {
      const Binding from = moved_by(inputs[carries + i], row * stage.sliced_bytes[i]);
      if (!stages_rows) turns.parameters[carries + i] = from;
      execution.copy(turns.parameters[carries + i], from, stage.sliced_bytes[i]);
    }
    const auto row_of = [&](size_t i) { return moved_by(outputs[i], row * stacked_bytes(i)); };
    for (size_t i = carries; !stages_rows && i < outputs.size(); ++i) turns.results[i] = row_of(i);
    turns.encode();
    for (size_t i = carries; stages_rows && i < outputs.size(); ++i) {
      execution.copy(row_of(i), turns.results[i], stacked_bytes(i));
    }
    if (++done % stage.turns_in_batch == 0 && done < stage.length && execution.may_commit) {
      has_fault = batches.commit(stage.has_status ? turns.parameters[carries - 1] : Binding{});
    }
  }
  for (size_t i = carries; i < outputs.size(); ++i) {
    repeat_rows(execution, outputs[i], stage.output_bytes[i], done * stacked_bytes(i),
                stage.reverse);
  }
  turns.end();
  batches.wait();
}

}  // namespace mg
