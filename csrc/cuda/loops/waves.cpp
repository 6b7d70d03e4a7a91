// Loops of a wave that differ only in their operands and their first extent share a launch.
#include <algorithm>
#include <unordered_map>

#include "cuda/loops/loop_shapes.h"

namespace mg::cuda {
namespace {

constexpr size_t kMostArguments = 512;  // fill the 4 KiB that a kernel's parameters may take

struct Member {
  const LabelledLoop* given;
  int64_t runs;
  std::vector<Ref> pointers;
};

struct Family {
  Source source;  // defines `run_loop`
  std::vector<Member> members;
};

// The arguments lie in a row in memory, so the kernel can take them as one struct.
void add_together(Planner& planner, Source source, std::span<const Member> members) {
  std::vector<Ref> arguments;
  int64_t blocks = 0;
  for (const Member& member : members) {
    arguments.insert(arguments.end(), {Ref::number(blocks), Ref::number(member.runs)});
    arguments.insert(arguments.end(), member.pointers.begin(), member.pointers.end());
    blocks += divide_up(member.runs, kBlockThreads);
  }
  source.number("kMembers", members.size()).number("kPointers", members[0].pointers.size());
  planner.begin_task(text(members[0].given->label, ", and ", members.size() - 1, " like it"));
  planner.add_kernel(source.include("waves"), "maps",
                     Grid::of_blocks(blocks, kBlockThreads).early(), std::move(arguments));
}

}  // namespace

void add_wave(Planner& planner, std::span<const LabelledLoop> wave, const Locate& locate) {
  std::vector<Family> families;
  std::unordered_map<std::string, size_t> by_code;
  for (const LabelledLoop& given : wave) {
    const int64_t width = vector_width(given.loop);
    LoopWriter writer(given.loop, {1, width});
    writer.source.line("inline void run_loop(u32 thread, u32 runs, ", writer.declare_pointers(),
                       ") {");
    writer.source.line("constexpr bool live = true;");
    writer.declare_items("thread", 0, true, "runs");
    write_all_stores(writer, given.loop);
    std::string pointers;
    for (size_t i = 0; i < writer.pointers().size(); ++i)
      pointers += text(", member.pointers[", i, "]");
    writer.source.line("#define POINTERS ", pointers);
    const auto [entry, is_new] = by_code.try_emplace(writer.source.code, families.size());
    if (is_new) families.push_back({writer.source, {}});
    families[entry->second].members.push_back(
        {&given, element_count(given.loop.shape) / width, arguments_of(writer, locate)});
  }
  for (const Family& family : families) {
    const size_t most = kMostArguments / (2 + family.members[0].pointers.size());
    for (std::span<const Member> rest = family.members; !rest.empty();) {
      const std::span<const Member> part = rest.first(std::min(most, rest.size()));
      rest = rest.subspan(part.size());
      if (part.size() > 1) {
        add_together(planner, family.source, part);
      } else {
        planner.begin_task(part[0].given->label);
        add_loop(planner, part[0].given->loop, locate);
      }
    }
  }
}

}  // namespace mg::cuda
