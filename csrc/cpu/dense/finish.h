// The last steps of a product, for *.simd.cpp files. The early steps are cheap enough for sums in
// registers, and the late ones go over a block that has just been stored.
#pragma once

#include "cpu/dense/routines.h"
#include "cpu/simd/lanes.h"

namespace mg::cpu::MG_ISA {

template <class T>
MG_INLINE Vec<T> bounded(Vec<T> x, const Finish<T>& finish) {
  return at_most(at_least(x, splat(finish.ramp.low)), splat(finish.ramp.high));
}

// For these lanes of the row that is `offset` elements into the block.
template <class T>
MG_INLINE Vec<T> finish_early(Vec<T> x, const Finish<T>& finish, Lanes<T> lanes, int64_t offset) {
  if (finish.bias) x += lanes.read(finish.bias);
  if (finish.residual) x += lanes.read(finish.residual + offset);
  return finish.activation == Activation::Clip ? bounded(x, finish) : x;
}

// For a block that is `offset` elements into the one that `finish` describes.
template <class T>
void finish_late(const Block<T>& block, const Finish<T>& finish, int64_t offset);

template <class T>
void finish_block(const Block<T>& block, const Finish<T>& finish);

}  // namespace mg::cpu::MG_ISA
