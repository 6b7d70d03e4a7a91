// The inner loops of sorting and searching. Numbers of 4 or 8 bytes become keys, which are signed
// integers in the same order, with every NaN last.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

enum class KeyKind { Signed, Unsigned, Float };

template <class Key>
struct FloatBits {
  static constexpr int kFraction = sizeof(Key) == 4 ? 23 : 52;
  static constexpr Key kMagnitude = Key(~uint64_t{0} >> (65 - 8 * sizeof(Key)));
  static constexpr Key kNans = (Key{1} << kFraction) - 1;  // of each sign
  static constexpr Key kInfinity = kMagnitude - kNans;
};

// Each number has a key of its own, so -0 is before 0, and NaNs differ.
template <class Key>
struct SortRoutines {
  int64_t few;  // the most that `sort_few` takes
  // Returns whether there is a NaN or a -0. Both may work in place.
  bool (*to_keys)(const Key* numbers, Key* keys, int64_t count, KeyKind kind);
  void (*from_keys)(const Key* keys, Key* numbers, int64_t count, KeyKind kind);
  void (*sort_few)(Key* keys, int64_t count);
  // Moves the keys under the pivot to the front, and counts them. It takes more than a few.
  int64_t (*split)(Key* keys, int64_t count, Key pivot);
  bool (*are_equal)(const Key* keys, int64_t count);
  // Copies, in order, up to `room` floats whose bits without the sign are from `least` to `most`.
  void (*collect)(const Key* numbers, int64_t count, Key least, Key most, Key* to, int64_t room);
};

// Sorted numbers, and some to be found among them.
template <class Key>
struct Search {
  KeyKind kind;
  const Key* sorted;
  int64_t length;
  const Key* sought;
  int64_t count;
};

template <class Key>
struct SearchRoutines {
  void (*places)(const Search<Key>& search, bool is_right, int64_t* result);
  void (*contains)(const Search<Key>& search, bool* result);
  // For floats. `values` has one for each of the sorted.
  void (*interpolate)(const Search<Key>& search, const Key* values, Key* result);
};

// Key is int32_t or int64_t.
MG_DECLARE_PER_ISA(template <class Key> const SortRoutines<Key>& sort_routines())
MG_DECLARE_PER_ISA(template <class Key> const SearchRoutines<Key>& search_routines())

}  // namespace mg::cpu
