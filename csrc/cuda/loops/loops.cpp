// Loops without rows: plain ones, and those that transpose through shared memory.
#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "cuda/loops/loop_shapes.h"
#include "graph/op.h"
#include "loops/loop_space.h"

namespace mg::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kTile = 32;
constexpr int64_t kNarrowestTiled = 8;
constexpr int64_t kLongestSharedLine = 1 << 17;
constexpr size_t kMostTiles = 4, kMostTiledBytes = 32;  // of one element of each

int64_t varying_loads(const Loop& loop) {
  return std::count_if(loop.code.begin(), loop.code.end(), [](const Instruction& instruction) {
    return instruction.kind == Kind::Load && !instruction.per_row;
  });
}

// Such as the statistics of each channel.
int64_t loads_along_last_axis(const Loop& loop) {
  return std::count_if(loop.code.begin(), loop.code.end(), [](const Instruction& instruction) {
    const Ints& strides = instruction.access.strides;
    return instruction.kind == Kind::Load && strides.size() > 1 && strides.back() != 0 &&
           std::count(strides.begin(), strides.end(), 0) + 1 == std::ssize(strides);
  });
}

void add_plain_loop(Planner& planner, const Loop& loop, const Locate& locate) {
  const int64_t size = element_count(loop.shape), busy = resident_threads(planner.gpu);
  Share share{1, vector_width(loop)};
  const int64_t runs = size / share.width;
  // One vector's worth of loads in each thread is enough to keep the memory busy.
  const int64_t in_flight = share.width * std::max<int64_t>(1, varying_loads(loop));
  while (2 * share.items * in_flight <= 4 && runs >= 2 * share.items * busy) share.items *= 2;
  int64_t threads = std::min(kBlockThreads, round_up(runs, 32));
  // In a block of whole lines, a thread's items share such loads, and what is computed from them.
  if (loads_along_last_axis(loop) > 1 && runs >= 2 * busy) {
    if (const int64_t line = loop.shape.back() / share.width; line <= kBlockThreads) {
      threads = kBlockThreads / line * line;
      share.items = runs >= 4 * busy ? 4 : 2;
    }
  }
  const int64_t per_block = threads * share.items;
  LoopWriter writer(loop, share);
  writer.begin_kernel("map", threads);
  writer.source.line("constexpr bool live = true;");
  writer.declare_items(text("blockIdx.x * ", per_block, "u + threadIdx.x"), threads,
                       runs % per_block != 0);
  write_all_stores(writer, loop);
  planner.add_kernel(writer.source, "map",
                     Grid::of_blocks(divide_up(runs, per_block), threads).early(),
                     arguments_of(writer, locate));
}

// A loop of one axis, whose length is an argument of the kernel.
void add_line_of_any_length(Planner& planner, Loop loop, const Locate& locate) {
  const int64_t length = std::exchange(loop.shape[0], kLongestSharedLine);
  LoopWriter writer(loop, {1, 1});
  writer.begin_kernel("line", kBlockThreads, ", u64 length");
  writer.source.line("constexpr bool live = true;");
  writer.declare_items(text("blockIdx.x * ", kBlockThreads, "u + threadIdx.x"), 0, false);
  writer.source.line("if (at[0] >= length) return;");
  write_all_stores(writer, loop);
  std::vector<Ref> arguments = arguments_of(writer, locate);
  arguments.push_back(Ref::number(length));
  planner.add_kernel(writer.source, "line",
                     Grid::of_blocks(divide_up(length, kBlockThreads), kBlockThreads).early(),
                     std::move(arguments));
}

// The loads that are contiguous along another axis than the last, and that axis.
std::vector<int> transposed_loads(const Loop& loop, size_t& axis) {
  std::vector<int> loads;
  if (loop.shape.size() < 2 || loop.shape.back() < kNarrowestTiled) return loads;
  size_t bytes = 0;
  for (size_t id = 0; id < loop.code.size() && loads.size() < kMostTiles; ++id) {
    const Ints& strides = loop.code[id].access.strides;
    if (loop.code[id].kind != Kind::Load || std::abs(strides.back()) < kNarrowestTiled) continue;
    const size_t unit = std::find(strides.begin(), strides.end(), 1) - strides.begin();
    if (unit == strides.size() || loop.shape[unit] < kNarrowestTiled) continue;
    if (loads.empty()) axis = unit;
    if (unit != axis || (bytes += itemsize(loop.code[id].dtype)) > kMostTiledBytes) continue;
    loads.push_back(static_cast<int>(id));
  }
  // A narrow tile leaves lanes idle in all the other loads too.
  if (2 * loop.shape.back() < kTile && varying_loads(loop) > 2 * std::ssize(loads)) loads.clear();
  return loads;
}

// A block covers a square of `axis` and the last axis. It reads the transposed loads with its
// lanes along `axis`, at coordinates `t`, and does all else with them along the last axis.
void add_tiled_loop(Planner& planner, const Loop& loop, const Locate& locate,
                    const std::vector<int>& tiled, size_t axis) {
  constexpr int64_t kWarps = kBlockThreads / kTile;
  const size_t last = loop.shape.size() - 1;
  LoopWriter writer(loop, {kTile / kWarps, 1});
  Source& source = writer.source;
  writer.begin_kernel("transpose", kBlockThreads);
  source.line("constexpr bool live = true; bool ok[U]; EACH(u, U) ok[u] = true;");
  source.line("const u32 lane = threadIdx.x % ", kTile, ", warp = threadIdx.x / ", kTile, ";");
  int64_t blocks = 1;
  for (size_t d = last + 1; d-- > 0;) {
    const int64_t side = d == axis || d == last ? kTile : 1, count = divide_up(loop.shape[d], side);
    const std::string down = text("warp + u * ", kWarps);
    source.line("int c", d, "[U], t", d, "[U];").line("EACH(u, U) {");
    source.line("const u32 start = blockIdx.x / ", blocks, "u % ", count, "u * ", side, ";");
    source.line("const u32 here = start + ", d == last ? "lane" : d == axis ? down : "0", ";");
    source.line("const u32 there = start + ", d == axis ? "lane" : d == last ? down : "0", ";");
    source.line("ok[u] = ok[u] && here < ", loop.shape[d], "u;");
    source.line("c", d, "[u] = at_most(here, ", loop.shape[d] - 1, "u);");
    source.line("t", d, "[u] = at_most(there, ", loop.shape[d] - 1, "u);").line("}");
    blocks *= count;
  }
  for (int id : tiled) {
    const Instruction& load = loop.code[id];
    source.line("__shared__ ", device_type(load.dtype), " tile", id, "[", kTile, "][", kTile + 1,
                "];");
    source.line("EACH(u, U) tile", id, "[warp + u * ", kWarps,
                "][lane] = ", writer.pointer(load.access), "[", writer.offset(load.access, "t"),
                "];");
  }
  source.line("__syncthreads();");
  for (int id : tiled) {
    source.line(device_type(loop.code[id].dtype), " r", id, "[U];");
    source.line("EACH(u, U) r", id, "[u] = tile", id, "[lane][warp + u * ", kWarps, "];");
    writer.mark_defined(id);
  }
  write_all_stores(writer, loop);
  planner.add_kernel(source, "transpose", Grid::of_blocks(blocks, kBlockThreads).early(),
                     arguments_of(writer, locate));
}

}  // namespace

int64_t power_of_two(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

int64_t resident_threads(const Gpu& gpu) { return int64_t{gpu.processor_count} * 1024; }

int64_t vector_width(const Loop& loop) {
  if (loop.shape.empty()) return 1;
  int64_t widest = 0;  // the most bytes that one step along the last axis moves
  for (const Instruction& instruction : loop.code) {
    if (instruction.kind != Kind::Load || instruction.access.strides.back() != 1) continue;
    widest = std::max<int64_t>(widest, itemsize(instruction.dtype));
  }
  for (const Bundle& bundle : bundles_of(loop)) {
    const Instruction& store = loop.code[bundle[0]];
    if (store.per_row) continue;
    if (store.access.strides.back() != static_cast<int64_t>(bundle.size())) return 1;
    widest = std::max<int64_t>(widest, itemsize(store.dtype) * std::bit_floor(bundle.size()));
  }
  if (widest == 0) return 1;
  return std::gcd(loop.shape.back(), std::max<int64_t>(1, kVectorBytes / widest));
}

int64_t elements_in_flight(const Loop& loop) {
  const int64_t loads = varying_loads(loop);
  const int64_t words = loads > 6 || loop.code.size() > 64 ? 4 : loads > 3 ? 8 : 16;
  const bool has_doubles = std::any_of(loop.code.begin(), loop.code.end(), [](const auto& step) {
    return is_double(step.dtype) && !step.per_row;
  });
  return has_doubles ? words / 2 : words;
}

void define_arguments(LoopWriter& writer, const Loop& loop, const std::vector<int>& users) {
  constexpr int kMostEarlyLoads = 8;
  std::vector<bool> is_needed(loop.code.size());
  for (int user : users) is_needed[loop.code[user].arguments[0]] = true;
  for (size_t id = loop.code.size(); id-- > 0;) {
    if (!is_needed[id] || loop.code[id].per_row) continue;
    for (int argument : loop.code[id].arguments) is_needed[argument] = true;
  }
  for (int id = 0, early = 0; id < static_cast<int>(loop.code.size()); ++id) {
    if (is_needed[id] && loop.code[id].kind == Kind::Load && early++ < kMostEarlyLoads) {
      writer.define(id);
    }
  }
  for (int user : users) writer.define(loop.code[user].arguments[0]);
}

void write_all_stores(LoopWriter& writer, const Loop& loop) {
  const std::vector<Bundle> bundles = bundles_of(loop);
  std::vector<int> stores;
  for (const Bundle& bundle : bundles) stores.insert(stores.end(), bundle.begin(), bundle.end());
  define_arguments(writer, loop, stores);
  for (const Bundle& bundle : bundles) writer.write_stores(bundle);
  writer.source.line("}");
}

std::vector<Ref> arguments_of(const LoopWriter& writer, const Locate& locate) {
  std::vector<Ref> arguments;
  for (Value value : writer.pointers()) arguments.push_back(locate(value));
  return arguments;
}

void add_loop(Planner& planner, const Loop& given, const Locate& locate_whole) {
  // Offsets move into the pointers, so that loops over different parts of a value share a kernel.
  Loop loop = given;
  std::unordered_map<uint64_t, int64_t> skipped_bytes;
  for (Instruction& instruction : loop.code) {
    Access& access = instruction.access;
    if (instruction.kind == Kind::Literal && is_float(instruction.dtype) &&
        planner.has_many_kernels()) {
      access.value = {kLiteralArgument, static_cast<uint32_t>(&instruction - loop.code.data())};
    }
    if (instruction.kind != Kind::Load && instruction.kind != Kind::Store) continue;
    const int64_t size = itemsize(instruction.dtype);
    const int64_t aligned = access.offset * size / kVectorBytes * kVectorBytes;
    access.offset -= skipped_bytes.try_emplace(access.value.key(), aligned).first->second / size;
  }
  const Locate locate = [&](Value value) {
    if (value.node == kLiteralArgument) return Ref::number(loop.code[value.index].bits);
    return locate_whole(value) + skipped_bytes.at(value.key());
  };
  if (loop.row_axis < loop.shape.size()) return add_row_loop(planner, loop, locate);
  if (planner.has_many_kernels() && loop.shape.size() == 1 && loop.shape[0] <= kLongestSharedLine) {
    return add_line_of_any_length(planner, loop, locate);
  }
  size_t axis = 0;
  const std::vector<int> tiled = transposed_loads(loop, axis);
  if (tiled.empty()) return add_plain_loop(planner, loop, locate);
  add_tiled_loop(planner, loop, locate, tiled, axis);
}

void add_strided_copy(Planner& planner, const TensorType& type, const Strided& to,
                      const Strided& from) {
  const Strided* sides[] = {&from, &to};
  const auto misalignment = [&](uint32_t side) -> int64_t {
    return sides[side]->start.offset % kVectorBytes;
  };
  Loop loop;
  for (uint32_t side : {0u, 1u}) {
    Access access{{side, 0}, misalignment(side) / static_cast<int64_t>(itemsize(type.dtype))};
    for (size_t d = 0; d < type.rank(); ++d) {
      if (type.shape[d] != 1) access.strides.push_back(sides[side]->strides[d]);
    }
    loop.code.push_back({.kind = Kind::Load, .dtype = type.dtype, .access = std::move(access)});
  }
  loop.code[1].kind = Kind::Store;
  loop.code[1].arguments = {0};
  LoopSpace(type.shape).finish(loop, false);
  add_loop(planner, loop,
           [&](Value side) { return sides[side.node]->start + -misalignment(side.node); });
}

void add_sum_of_parts(Planner& planner, DType dtype, int64_t parts, int64_t count, Ref to,
                      Ref from) {
  const int64_t reals = is_complex(dtype) ? 2 * count : count;
  const DType real = real_type(dtype);
  const DType wide = compute_type(real);
  const auto per_row = [](Kind kind, DType type, std::string_view op, int argument) {
    return Instruction{.kind = kind,
                       .dtype = type,
                       .op = op.empty() ? nullptr : &op_named(op),
                       .arguments = {argument},
                       .per_row = true};
  };
  Loop loop{{reals, parts},
            1,
            {{.kind = Kind::Load, .dtype = wide, .access = {{0, 0}, 0, {1, reals}}},
             per_row(Kind::Reduce, wide, "sum", 0),
             per_row(Kind::Apply, real, "cast", 1),
             per_row(Kind::Store, real, {}, 2)}};
  loop.code.back().access = {{1, 0}, 0, {1, 0}};
  add_row_loop(planner, loop, [&](Value side) { return side.node == 0 ? from : to; });
}

}  // namespace mg::cuda
