// Exact products of uint8 and int8 matrices.
#include <algorithm>

#include "cpu/dense/dense_kernel.h"
#include "cpu/dense/products_quantized.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockColumns = 384;

// Where the right operand's bytes lie in its panels.
struct Panels {
  int64_t depth, columns, width;

  int64_t words() const { return divide_up(depth, kWordBytes); }  // in a column
  int64_t size() const { return words() * round_up(columns, width); }

  // Calls move(place in the matrix, place in the panels) for each byte. Whole words go together,
  // which a compiler can do with vectors.
  template <class Move>
  void each(Move move) const {
    const int64_t rows = depth, stride = columns,
                  panel = width;  // copies, which the moves cannot alias
    for (int64_t first = 0; first < stride; first += panel) {
      const int64_t count = std::min(panel, stride - first);
      for (int64_t k = 0; k < rows; k += kWordBytes) {
        const int64_t from = k * stride + first, to = first * words() * kWordBytes + k * panel;
        const auto move_words = [=](int64_t bytes) {
          for (int64_t i = 0; i < count; ++i) {
            for (int64_t j = 0; j < bytes; ++j)
              move(from + j * stride + i, to + i * kWordBytes + j);
          }
        };
        k + kWordBytes <= rows ? move_words(kWordBytes) : move_words(rows - k);
      }
    }
  }
};

class ByteMatmul : public ProductKernel {
 public:
  explicit ByteMatmul(const KernelRequest& request)
      : ProductKernel(request),
        routines_(MG_FOR_ACTIVE_ISA(byte_table)()),
        rows_(request.input_type(0).shape[0]),
        panels_{request.input_type(1).shape[0], request.input_type(1).shape[1],
                routines_.panel_width},
        partition_(1, rows_, panels_.columns, panels_.words(), kBlockRows, kBlockColumns,
                   panels_.width) {
    const Packer packer = [panels = panels_](const std::byte* matrix, std::byte* packed) {
      std::fill_n(packed, panels.size() * kWordBytes, std::byte{});
      panels.each([=](int64_t from, int64_t to) { packed[to] = matrix[from]; });
    };
    const Packer unpacker = [panels = panels_](const std::byte* packed, std::byte* matrix) {
      panels.each([=](int64_t from, int64_t to) { matrix[from] = packed[to]; });
    };
    const bool is_whole =
        request.graph.type(request.inputs[1].value).size() == request.input_type(1).size();
    pack_weights(request, "byte panels", panels_.size(), packer, is_whole ? unpacker : nullptr);
    if (is_ragged()) padded_rows_ = reserve(rows_ * panels_.words());
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<uint32_t> buffers(inputs, outputs, scratch);
    const uint32_t* panels = packed_weights(buffers);
    const int64_t words = panels_.words(), columns = panels_.columns;
    const uint8_t* left = is_ragged() ? padded_rows(buffers) : as<uint8_t>(inputs[0]);
    partition_.run([&](const Partition::Piece& piece, int) {
      int32_t* result = as<int32_t>(outputs[0]) + piece.rows.begin * columns + piece.columns.begin;
      routines_.multiply({left + piece.rows.begin * words * kWordBytes,
                          words,
                          panels + piece.columns.begin * words,
                          {result, piece.rows.size, piece.columns.size, columns}});
    });
  }

 private:
  bool is_ragged() const { return panels_.depth % kWordBytes != 0; }

  // The padding meets the panels' zeros, so it may hold anything.
  const uint8_t* padded_rows(const Buffers<uint32_t>& buffers) const {
    auto* padded = reinterpret_cast<uint8_t*>(padded_rows_.in(buffers));
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(as<uint8_t>(buffers.inputs[0]) + row * panels_.depth, panels_.depth,
                  padded + row * panels_.words() * kWordBytes);
    }
    return padded;
  }

  const ByteRoutines& routines_;
  int64_t rows_;
  Panels panels_;
  Partition partition_;
  ScratchPart padded_rows_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_byte_matmul(const KernelRequest& request) {
  return std::make_unique<ByteMatmul>(request);
}

}  // namespace mg::cpu
