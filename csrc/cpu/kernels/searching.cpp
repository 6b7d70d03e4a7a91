// The kernels that look numbers up among others, and that find true elements.
#include <cstring>

#include "cpu/kernels/sorting_quick.h"

namespace mg::cpu {
namespace {

constexpr int64_t kSearchCost = 16;
// Integers get a table of bits if it has at most this many for each element and each test.
constexpr int64_t kBitsPerElement = 32;

// The inputs that hold the sorted numbers and the sought.
template <class Key>
struct Searcher {
  Searcher(const KernelRequest& request, size_t sorted, size_t sought)
      : routines(MG_FOR_ACTIVE_ISA(search_routines<Key>)()),
        kind(key_kind(request.input_type(0).dtype)),
        length(request.input_type(sorted).size()),
        count(request.input_type(sought).size()) {}

  // Calls body(search, its first position) for parts of the sought.
  template <class Body>
  void in_parts(const std::byte* sorted, const std::byte* sought, Body body) const {
    parallel_ranges(count, kSearchCost, [&](int64_t begin, int64_t end, int) {
      body(Search<Key>{kind, as<Key>(sorted), length, as<Key>(sought) + begin, end - begin}, begin);
    });
  }

  const SearchRoutines<Key>& routines;
  KeyKind kind;
  int64_t length, count;
};

// Looks integers up in a table of `room` bits, unless the tests span more.
template <class Key>
bool find_in_table(const Searcher<Key>& s, Inputs in, bool* result, uint64_t* table,
                   uint64_t room) {
  using Bits = std::make_unsigned_t<Key>;
  const Key* tests = as<Key>(in[1]);
  Key least = tests[0], most = least;
  for (int64_t i = 1; i < s.length; ++i)
    least = std::min(least, tests[i]), most = std::max(most, tests[i]);
  const uint64_t last = Bits(most) - Bits(least);
  if (last >= room - 1) return false;
  // Whatever is outside the span meets one more bit, which is clear.
  const auto bit_of = [=](Key x) {
    return std::min<uint64_t>(Bits(Bits(x) - Bits(least)), last + 1);
  };
  std::fill_n(table, (last + 1) / 64 + 1, 0);
  for (int64_t i = 0; i < s.length; ++i) {
    const uint64_t bit = bit_of(tests[i]);
    table[bit / 64] |= uint64_t{1} << bit % 64;
  }
  parallel_ranges(s.count, 4, [&](int64_t begin, int64_t end, int) {
    const auto find = [bit_of, table, result, sought = as<Key>(in[0])](int64_t i) {
      const uint64_t bit = bit_of(sought[i]);
      result[i] = table[bit / 64] >> bit % 64 & 1;
    };
    for (int64_t i = begin; i < end; ++i) find(i);
  });
  return true;
}

void find_true(const uint8_t* mask, int64_t length, int64_t* places, int64_t room) {
  int64_t found = 0;
  for (int64_t i = 0; i < length && found < room; i += 8) {
    uint64_t eight = 0;
    if (i + 8 <= length) {
      std::memcpy(&eight, mask + i, 8);
    } else {
      std::memcpy(&eight, mask + i, length - i);
    }
    if (eight == 0) continue;
    for (int k = 0; k < 8 && found < room; ++k, eight >>= 8) {
      places[found] = i + k;
      found += uint8_t(eight) != 0;
    }
  }
  std::fill(places + found, places + room, -1);
}

}  // namespace

bool supports_nonzero(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].rank() == 1;
}

std::unique_ptr<Kernel> prepare_nonzero(const KernelRequest& request) {
  const int64_t length = request.input_type(0).size(), room = request.node.outputs[0].size();
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    find_true(as<uint8_t>(in[0]), length, as<int64_t>(out[0]), room);
  });
}

std::unique_ptr<Kernel> prepare_searchsorted(const KernelRequest& request) {
  const bool is_right = request.node.attrs.text("side") == "right";
  return with_key(request.input_type(0).dtype, [&]<class Key>(Key) {
    return make_kernel(
        [is_right, s = Searcher<Key>(request, 0, 1)](Inputs in, Outputs out, std::byte*) {
          s.in_parts(in[0], in[1], [&](const Search<Key>& part, int64_t first) {
            s.routines.places(part, is_right, as<int64_t>(out[0]) + first);
          });
        });
  });
}

std::unique_ptr<Kernel> prepare_interp(const KernelRequest& request) {
  return with_key(request.input_type(0).dtype, [&]<class Key>(Key) {
    return make_kernel([s = Searcher<Key>(request, 1, 0)](Inputs in, Outputs out, std::byte*) {
      s.in_parts(in[1], in[0], [&](const Search<Key>& part, int64_t first) {
        s.routines.interpolate(part, as<Key>(in[2]), as<Key>(out[0]) + first);
      });
    });
  });
}

std::unique_ptr<Kernel> prepare_isin(const KernelRequest& request) {
  return with_key(request.input_type(0).dtype, [&]<class Key>(Key) {
    const Searcher<Key> s(request, 1, 0);
    const size_t bits =
        s.kind == KeyKind::Float ? 0 : round_up((s.length + s.count) * kBitsPerElement, 64);
    return make_kernel(
        [s, bits](Inputs in, Outputs out, std::byte* scratch) {
          bool* result = as<bool>(out[0]);
          if (bits && find_in_table(s, in, result, as<uint64_t>(scratch), bits)) return;
          sort_numbers(as<Key>(in[1]), as<Key>(scratch), s.length, s.kind);
          s.in_parts(scratch, in[0], [&](const Search<Key>& part, int64_t first) {
            s.routines.contains(part, result + first);
          });
        },
        std::max<size_t>(bits / 8, s.length * sizeof(Key)));
  });
}

}  // namespace mg::cpu
