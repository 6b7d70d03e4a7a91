#include "cpu/loops/program.h"

#include <algorithm>
#include <map>

#include "cpu/loops/chain_writer.h"

namespace mg::cpu {
namespace {

using Kind = TileNode::Kind;
using Group = std::vector<int>;  // the nodes that one step computes

constexpr int64_t kLeastPrefetched = 1 << 18;  // elements; fewer are likely to be in a near cache

bool spreads_words(const TileStep& step) {
  return step.routine == MG_FOR_ACTIVE_ISA(copy_tile) &&
         (step.itemsize == 4 || step.itemsize == 8) && step.views[0].slot >= kFixedSlots &&
         step.views[0].column_step > step.itemsize && step.views[1].column_step == step.itemsize;
}

// Whether `next` writes the words that follow those of `step`, which may already be several copies.
bool continues(const TileStep& step, const TileStep& next) {
  const int64_t count = step.views.size() - 1;
  const View &first = step.views[0], &other = next.views[0];
  return count < kMaxInterleaved && step.domain == next.domain && step.itemsize == next.itemsize &&
         first.slot == other.slot && first.offset + step.itemsize * count == other.offset;
}

// Joins neighbouring copies that each store every nth word.
TileSteps with_interleaving(TileSteps steps) {
  TileSteps joined;
  bool is_open = false;
  for (TileStep& step : steps) {
    const bool spreads = spreads_words(step);
    if (is_open && spreads && continues(joined.back(), step)) {
      joined.back().routine = MG_FOR_ACTIVE_ISA(interleave_tile);
      joined.back().views.push_back(step.views[1]);
      joined.back().joins_rows &= step.joins_rows;
    } else {
      joined.push_back(std::move(step));
    }
    is_open = spreads;
  }
  return joined;
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const TileGraph& graph)
      : graph_(graph), nodes_(graph.nodes), tiling_(graph.tiling), states_(nodes_.size()) {
    for (const TileNode& node : nodes_) {
      views_.push_back(node.view);
      known_.push_back(node.kind == Kind::Memory);
    }
    const Group stores = select([](const TileNode& node, int) { return node.is_store(); });
    live_ = needed_by(stores, false);
    if (tiling_.whole) {
      program_.stages.push_back({write(stores, kTileBuffers), {}, {}, {}});
    } else {
      for (int phase = 0; has_phase(phase); ++phase) write_stage(phase);
    }
  }

  TileProgram finish() {
    // Buffers go after the chains' temporaries, whose size is known only now.
    for (Stage& stage : program_.stages) {
      for (TileSteps* steps : {&stage.once, &stage.sweep}) {
        for (TileStep& step : *steps) {
          for (View& view : step.views) {
            if (view.slot != kTileBuffers || view.offset >= 0) continue;
            view.offset += program_.tile_bytes + program_.temporary_bytes;
          }
        }
      }
    }
    program_.tile_bytes += program_.temporary_bytes;
    program_.cost = 1 + cost_of(select([&](const TileNode&, int id) { return live_[id]; })) / 4;
    return std::move(program_);
  }

 private:
  template <class Test>
  Group select(Test test) const {
    Group found;
    for (size_t id = 0; id < nodes_.size(); ++id) {
      if (test(nodes_[id], int(id))) found.push_back(id);
    }
    return found;
  }

  bool has_phase(int phase) const {
    return !select([&](const TileNode& n, int id) {
              return live_[id] && n.phase == phase;
            }).empty();
  }

  // Per element, in quarters of what moving a float costs.
  int64_t cost_of(const Group& group) const {
    int64_t quarters = 0;
    for (int id : group) {
      const TileNode& node = nodes_[id];
      if (node.domain != graph_.full_domain && node.kind != Kind::Reduce) continue;
      const bool is_long =
          node.kind == Kind::Lane &&
          MG_FOR_ACTIVE_ISA(chain_op)(node.lane_op, node.lane_bytes, false, false).function;
      quarters += (is_long ? 16 : node.kind == Kind::Copy ? 3 : 1) * std::max(node.itemsize / 4, 1);
    }
    return quarters;
  }

  // Short steps would wait for memory, and a long chain would leave it idle. So the longest chain
  // fetches what the other steps will touch: this tile's results and the next tile's operands.
  std::vector<View> prefetched_by(const Group& group, const std::vector<Group>& groups) const {
    const auto cheaper = [&](const Group& a, const Group& b) { return cost_of(a) < cost_of(b); };
    if (groups.size() == 1 || element_count(graph_.loop.shape) < kLeastPrefetched ||
        nodes_[group[0]].domain != graph_.full_domain ||
        &group != &*std::max_element(groups.begin(), groups.end(), cheaper)) {
      return {};
    }
    const bool spans_rows = tiling_.columns == graph_.loop.shape[tiling_.column_axis];
    const int size = nodes_[group[0]].lane_bytes;
    std::vector<View> views;
    for (const TileNode& node : nodes_) {
      View view = node.view;
      if (view.slot < kFixedSlots || node.domain != graph_.full_domain || view.column_step != size)
        continue;
      // A view with gaps would stop a flat tile from running as one row.
      if (tiling_.flat && view.row_step != size * tiling_.columns) continue;
      if (!node.is_store())
        view.offset += spans_rows ? tiling_.rows * view.row_step : tiling_.columns * size;
      const auto same_array = [&](const View& other) { return other.slot == view.slot; };
      if (std::none_of(views.begin(), views.end(), same_array)) views.push_back(view);
    }
    return views;
  }

  // The roots and their ancestors. If `unknown_only`, just those still to be computed.
  std::vector<bool> needed_by(const Group& roots, bool unknown_only) const {
    std::vector<bool> needed(nodes_.size());
    for (int root : roots) needed[root] = true;
    for (size_t id = nodes_.size(); id-- > 0;) {
      if (!needed[id] || (unknown_only && is_swept(id))) continue;
      for (int argument : nodes_[id].arguments) {
        if (!unknown_only || !known_[argument]) needed[argument] = true;
      }
    }
    return needed;
  }

  // Whether a sweep has already filled this reduction's states.
  bool is_swept(int id) const {
    return nodes_[id].kind == Kind::Reduce && nodes_[id].phase <= swept_;
  }

  void write_stage(int phase) {
    Stage& stage = program_.stages.emplace_back();
    std::vector<bool> outlives(nodes_.size());
    for (int id : select([&](const TileNode&, int id) { return live_[id]; })) {
      const TileNode& user = nodes_[id];
      for (int argument : user.arguments) {
        if (user.sweeps || user.phase > nodes_[argument].phase) outlives[argument] = true;
      }
    }
    swept_ = phase;
    stage.once = write(select([&](const TileNode& node, int id) {
                         return !known_[id] && !node.sweeps && node.phase == phase &&
                                (outlives[id] || node.is_store());
                       }),
                       kRowBuffers);

    const Group roots = select([&](const TileNode& node, int id) {
      if (node.kind == Kind::Reduce) return live_[id] && node.phase == phase + 1;
      return node.is_store() && node.sweeps && node.phase == phase;
    });
    for (int id : roots) {
      const TileNode& node = nodes_[id];
      if (node.kind != Kind::Reduce) continue;
      View other = states_[id] = packed(node.domain, node.reducer.state_size);
      states_[id].slot = kStates;
      other.slot = kOtherStates;
      other.offset = states_[id].offset = program_.state_bytes;
      program_.state_bytes += bytes_of(node.domain, node.reducer.state_size);
      stage.starts.push_back(step(node.reducer.start, node.domain, {states_[id]}));
      stage.merges.push_back(step(node.reducer.merge, node.domain, {states_[id], other}));
    }
    // What a sweep computes is gone once it moves to the next tile.
    const auto views = views_;
    const auto known = known_;
    stage.sweep = write(roots, kTileBuffers);
    views_ = views;
    known_ = known;
  }

  // Each node runs as late as it can, which lets the most lane ops share a chain.
  std::vector<Group> grouped(const std::vector<bool>& needed) const {
    std::vector<int> earliness(nodes_.size());
    std::map<std::pair<int, int>, Group> groups;
    for (int id = nodes_.size(); id-- > 0;) {
      if (!needed[id]) continue;
      const TileNode& node = nodes_[id];
      for (int argument : node.arguments) {
        const TileNode& source = nodes_[argument];
        const bool chained = node.kind == Kind::Lane && source.kind == Kind::Lane &&
                             source.domain == node.domain && source.lane_bytes == node.lane_bytes &&
                             source.itemsize == node.lane_bytes;
        earliness[argument] = std::max(earliness[argument], earliness[id] + !chained);
      }
      Group& group = groups[{-earliness[id],
                             node.kind == Kind::Lane ? -node.lane_bytes - int(node.domain) : id}];
      group.insert(group.begin(), id);
    }
    std::vector<Group> ordered;
    for (auto& entry : groups) ordered.push_back(std::move(entry.second));
    return ordered;
  }

  TileSteps write(const Group& roots, FixedSlot slot) {
    const std::vector<Group> groups = grouped(needed_by(roots, true));
    std::vector<size_t> last_use(nodes_.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      for (int id : groups[i]) {
        for (int argument : nodes_[id].arguments) last_use[argument] = i;
      }
    }
    for (int root : roots) last_use[root] = groups.size();

    TileSteps steps;
    Group held;
    for (size_t i = 0; i < groups.size(); ++i) {
      for (int id : groups[i]) {
        const bool only_state = nodes_[id].kind == Kind::Reduce && !tiling_.whole && !is_swept(id);
        if (views_[id].slot >= 0 || last_use[id] <= i || only_state) continue;
        views_[id] = allocate(nodes_[id], slot);
        known_[id] = true;
        if (slot == kTileBuffers) held.push_back(id);
      }
      steps.push_back(write_step(groups[i], groups));
      std::erase_if(held, [&](int id) {
        if (last_use[id] > i) return false;
        free_buffers_.insert({bytes_of(nodes_[id].domain, nodes_[id].itemsize), views_[id].offset});
        return true;
      });
    }
    return with_interleaving(std::move(steps));
  }

  View packed(unsigned domain, int64_t itemsize) const {
    const int64_t pitch = tiling_.flat ? tiling_.columns : round_up(tiling_.columns, 16);
    if (domain == kAlongRows) return {.row_step = itemsize};
    return {.row_step = domain & kAlongRows ? pitch * itemsize : 0,
            .column_step = domain & kAlongColumns ? itemsize : 0};
  }

  int64_t bytes_of(unsigned domain, int64_t itemsize) const {
    const View view = packed(domain, itemsize);
    return round_up(
        std::max({view.row_step * tiling_.rows, view.column_step * tiling_.columns, itemsize}), 64);
  }

  // Until finish(), a tile buffer's offset counts back from the end.
  View allocate(const TileNode& node, FixedSlot slot) {
    View view = packed(node.domain, node.itemsize);
    view.slot = slot;
    const int64_t nbytes = bytes_of(node.domain, node.itemsize);
    if (slot == kRowBuffers) {
      view.offset = std::exchange(program_.row_bytes, program_.row_bytes + nbytes);
    } else if (const auto found = free_buffers_.find(nbytes); found != free_buffers_.end()) {
      view.offset = found->second;
      free_buffers_.erase(found);
    } else {
      view.offset = -(program_.tile_bytes += nbytes);
    }
    return view;
  }

  TileStep finished(TileStep step) const {
    step.joins_rows = step.domain == (kAlongRows | kAlongColumns) &&
                      tiling_.columns == graph_.loop.shape[tiling_.column_axis] &&
                      std::all_of(step.views.begin(), step.views.end(), [&](const View& view) {
                        return view.row_step == view.column_step * tiling_.columns;
                      });
    return step;
  }

  TileStep step(Routine routine, unsigned domain, std::vector<View> views, int itemsize = 0) const {
    for (View& view : views) view = seen_from(domain, view);
    return finished({routine, domain, itemsize, false, std::move(views)});
  }

  TileStep write_reduction(int id) const {
    const TileNode& node = nodes_[id];
    const Reducer& reducer = node.reducer;
    if (is_swept(id)) return step(reducer.finish, node.domain, {views_[id], states_[id]});
    const bool across = graph_.reduces_across();
    const Routine routine = tiling_.whole ? (across ? reducer.whole_across : reducer.whole_down)
                                          : (across ? reducer.across : reducer.down);
    return step(
        routine, graph_.full_domain,
        {tiling_.whole ? views_[id] : states_[id], views_[node.arguments[0]], node.counter});
  }

  TileStep write_step(const Group& group, const std::vector<Group>& groups) {
    const int id = group[0];
    const TileNode& node = nodes_[id];
    if (node.kind == Kind::Reduce) return write_reduction(id);
    if (node.kind == Kind::Lane) {
      Chain chain = write_chain(graph_, group, views_, prefetched_by(group, groups),
                                program_.temporary_bytes);
      return finished({MG_FOR_ACTIVE_ISA(run_chain), node.domain, node.lane_bytes, false,
                       std::move(chain.views), std::move(chain.ops)});
    }
    std::vector<View> views = {views_[id]};
    for (int argument : node.arguments) views.push_back(views_[argument]);
    if (node.kind == Kind::Count) views.push_back(node.counter);
    const Routine routine =
        node.kind == Kind::Count ? MG_FOR_ACTIVE_ISA(count_tile) : MG_FOR_ACTIVE_ISA(copy_tile);
    return step(routine, node.domain, std::move(views), node.itemsize);
  }

  const TileGraph& graph_;
  const std::vector<TileNode>& nodes_;
  const Tiling& tiling_;
  std::vector<View> views_, states_;
  std::vector<bool> known_, live_;
  int swept_ = 0;
  std::multimap<int64_t, int64_t> free_buffers_;  // size and offset
  TileProgram program_;
};

}  // namespace

TileProgram write_program(const TileGraph& graph) { return ProgramWriter(graph).finish(); }

}  // namespace mg::cpu
