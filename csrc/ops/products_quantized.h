// The layout of a quantised matrix, which is part of the file format.
//
// Its columns are cut into panels of 16, and its rows into groups; the last of each is padded. A
// weight is (level - zero point) * scale, in float32, with a zero point and a scale for each group
// of each column. Levels and zero points have `bits` bits. Those of one column fill words of four
// bytes, from the lowest bit up, and are signed if the bytes are.
//
//   levels       int8 or uint8  (panels, groups * group_size * bits / 32, 16, 4)
//   scales       float32        (panels, groups, 16, 1)
//   zero points  as the levels  (panels, groups * bits / 32 rounded up, 16, 4)
//
// The zero points may be left out. They are then 2^(bits - 1), or 0 if the levels are signed.
#pragma once

#include <cstdint>

namespace mg {

constexpr int kQuantizedPanel = 16;
constexpr int kWordBytes = 4, kWordBits = 32;

// The highest bit of each field of a word. Flipping it makes a signed field unsigned, in order.
constexpr uint32_t sign_bits(int64_t bits) { return bits == 4 ? 0x88888888 : 0x80808080; }

}  // namespace mg
