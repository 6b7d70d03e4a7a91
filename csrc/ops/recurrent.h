// The positions of a recurrent layer's inputs.
#pragma once

namespace mg {

enum RecurrentInput {
  kSequence,
  kInputWeights,
  kHiddenWeights,
  kInputBias,
  kHiddenBias,
  kHidden,
  kCell
};

}  // namespace mg
