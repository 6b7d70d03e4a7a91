// The precompiled routines that a loop is assembled from. Each works on one tile of the loop.
#pragma once

#include "cpu/copy.h"

namespace mg::cpu {

// A plane, relative to an address that changes from tile to tile.
struct View {
  int slot = -1;
  int64_t offset = 0, row_step = 0, column_step = 0;  // in bytes
};

struct ChainOp;

struct Tile {
  const uintptr_t* slots;
  const View* views;  // the result first, except in a chain
  int view_count;
  int64_t rows, columns;
  const ChainOp* chain;
  int itemsize;  // of the result, or of a chain's lanes

  // For a view that counts positions, this is the first position.
  uintptr_t address(int view) const { return slots[views[view].slot] + views[view].offset; }
  Plane plane(int view) const {
    return {reinterpret_cast<std::byte*>(address(view)), views[view].row_step,
            views[view].column_step};
  }
};
using Routine = void (*)(const Tile&);

// A chain keeps a block of lanes in registers and applies ops to it in turn. An op's further
// operands are in memory. The lanes of one chain have 32 bits, in which all narrower types are
// computed too, or 64; or 8, for the integer ops up to Xor. A truth value is all ones or zero.
enum class LaneOp : uint8_t {
  // These ignore the block.
  Load,
  LoadInt8,  // into 32-bit lanes
  LoadUInt8,
  LoadInt16,
  LoadUInt16,
  LoadInt32,  // into 64-bit lanes
  LoadUInt32,
  LoadFloat32,
  LoadInt32AsFloat,
  // These keep it.
  Store,
  Store8,  // from 32-bit lanes
  Store16,
  Store32,  // from 64-bit lanes
  StoreFloat32,
  StoreFloatAsInt32,
  Prefetch,
  StoreAndEnd,
  End,
  // Unary.
  Square,
  Sqrt,
  Relu,
  IntToFloat,
  UIntToFloat,
  FloatToInt,
  FloatToUInt,
  IntToFloat32,  // in 64-bit lanes: to the double that is the nearest float32
  UIntToFloat32,
  FromFloat16,  // in 32-bit lanes
  ToFloat16,
  RoundToBFloat16,
  Sign,
  Floor,
  Ceil,
  Trunc,
  Rint,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Arcsin,
  Arccos,
  Arctan,
  Sinh,
  Cosh,
  Tanh,
  Arcsinh,
  Arccosh,
  Arctanh,
  Erf,
  Erfc,
  Sigmoid,
  SigmoidDerivative,
  Gelu,
  GeluDerivative,
  GeluTanh,
  // Binary, on floats.
  Add,
  Subtract,
  SubtractFrom,
  Multiply,
  Divide,
  DivideInto,
  Maximum,
  Minimum,
  Equal,
  Less,
  Greater,
  LessEqual,
  GreaterEqual,
  Power,
  Arctan2,
  Fmod,
  // Binary, on integers.
  IntAdd,
  IntSubtract,
  IntSubtractFrom,
  IntMultiply,
  IntMaximum,
  IntMinimum,
  IntEqual,
  IntLess,
  IntGreater,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  IntShiftRight,
  IntFloorDivide,
  IntRemainder,
  IntFmod,
  UIntDivide,
  UIntRemainder,
  Select,      // block ? a : b
  AddProduct,  // block + a * b
  // Two ops in one, each rounded as if alone.
  LoadAdd,
  LoadMultiply,
  AddAdd,
  AddMultiply,
  MultiplyAdd,
  MultiplyMultiply,
};

// A block is neighbouring vectors of one row, and a stack has one vector of each of several rows.
constexpr int kBlockVectors = 8;  // as many as the calling conventions pass in registers

struct ChainOp {
  using Code = void (*)();
  Code on_block = nullptr, on_stack = nullptr, on_vector = nullptr;
  Code function = nullptr;  // for ops too large to be worth unrolling
  struct Operand {
    int32_t view = 0;
    int32_t column_mask = -1;  // 0 for a temporary, which holds one block
  } a, b;
};

constexpr bool widens_to_64_bits(LaneOp op) {
  return op >= LaneOp::LoadInt32 && op <= LaneOp::LoadInt32AsFloat;
}
constexpr bool narrows_to_32_bits(LaneOp op) {
  return op >= LaneOp::Store32 && op <= LaneOp::StoreFloatAsInt32;
}

enum class ReduceOp : uint8_t { Sum, Product, Maximum, Minimum, ArgMaximum, ArgMinimum };
enum class ReduceType : uint8_t { Float32, Float64, Int32, Int64 };

// The most rows that one tile may reduce downwards, for the sake of accuracy.
constexpr int64_t kMaxRowsDown = 256;

// `across` reduces each row of a tile and `down` each column. They take the views (state, input,
// positions). Their `whole_` forms see all there is to reduce, and write a result in place of
// state.
struct Reducer {
  int state_size;
  Routine start;  // (state)
  Routine across, down, whole_across, whole_down;
  Routine merge;   // (state, other state)
  Routine finish;  // (result, state)
};

constexpr int kMaxChainViews = 512;
constexpr int kMaxInterleaved = 8;

struct ChainShape {
  int lanes;  // in a vector
  int block;  // lanes in a block
};

MG_DECLARE_PER_ISA(ChainShape chain_shape(int lane_bytes);
                   // A uniform operand has one value for a whole row.
                   ChainOp chain_op(LaneOp op, int lane_bytes, bool a_is_uniform,
                                    bool b_is_uniform);
                   void run_chain(const Tile& tile); void copy_tile(const Tile& tile);
                   // Copies up to kMaxInterleaved views of contiguous elements of 4 or 8 bytes to
                   // neighbouring elements, of which the result is the first.
                   void interleave_tile(const Tile& tile);
                   // Writes the positions that the second view counts, as int32.
                   void count_tile(const Tile& tile); Reducer reducer(ReduceOp op, ReduceType type))

}  // namespace mg::cpu
