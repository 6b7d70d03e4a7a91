#include "graph/constant.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "graph/op.h"

namespace mg {
namespace {

// Equal literals up to this size are one object, so that recipes that use them are equal too.
constexpr size_t kInternedBytes = 64;
// Computed values up to this size are kept.
constexpr size_t kKeptBytes = 4096;
// Longer recipes are computed at once, which bounds the recursion over them.
constexpr int kMaxRecipeDepth = 32;
constexpr size_t kLeastMapped = 128 << 10, kHugePage = 2 << 20;

Evaluator evaluator = nullptr;
std::atomic<uint64_t> constants_made = 0;

struct Table {
  std::mutex mutex;  // also guards every constant's cached bytes
  std::unordered_map<std::string, std::weak_ptr<void>> objects;
  size_t sweep_at = 1024;
};

Table& table() {
  // Never destroyed: worker threads may outlive static destructors.
  static Table* instance = [] {
    auto unlock = [] { table().mutex.unlock(); };
    auto* made = new Table;
    pthread_atfork([] { table().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return *instance;
}

Value add_constant(Graph& graph, ConstantPtr constant) {
  return {graph.add({.op = &op_named("constant"), .attrs = {{"value", std::move(constant)}}})};
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t nbytes) {
  const auto refuse = [&] {
    fail(ErrorKind::Memory, "cannot allocate ", nbytes, " bytes of host memory");
  };
  if (nbytes < kLeastMapped) {
    constexpr std::align_val_t kAlignment{64};
    void* data = operator new(nbytes, kAlignment, std::nothrow);
    if (!data) refuse();
    return {static_cast<std::byte*>(data), [](std::byte* p) { operator delete(p, kAlignment); }};
  }
  // Mapped, since malloc keeps large blocks that are freed, and often cannot use them again, as
  // when another thread asks. Filling fresh memory is mostly page faults, unless the pages are huge
  // or come all at once.
  const bool is_huge = nbytes >= kHugePage;
  const size_t length = is_huge ? nbytes + kHugePage : nbytes;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
#ifdef MAP_POPULATE
  if (!is_huge) flags |= MAP_POPULATE;
#endif
  void* mapped =
      length < nbytes ? MAP_FAILED : mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapped == MAP_FAILED) refuse();
  void* data = mapped;
  if (is_huge) {
    data = reinterpret_cast<void*>(round_up(reinterpret_cast<uintptr_t>(mapped), kHugePage));
#ifdef MADV_HUGEPAGE
    madvise(data, nbytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  }
  return {static_cast<std::byte*>(data), [=](std::byte*) { munmap(mapped, length); }};
}

std::shared_ptr<void> shared_object(const std::string& key,
                                    const std::function<std::shared_ptr<void>()>& make) {
  Table& shared = table();
  {
    std::lock_guard lock(shared.mutex);
    if (auto found = shared.objects.find(key); found != shared.objects.end()) {
      if (auto object = found->second.lock()) return object;
    }
  }
  std::shared_ptr<void> made = make();
  std::lock_guard lock(shared.mutex);
  if (shared.objects.size() >= shared.sweep_at) {
    std::erase_if(shared.objects, [](const auto& entry) { return entry.second.expired(); });
    shared.sweep_at = 2 * shared.objects.size() + 1024;
  }
  std::weak_ptr<void>& slot = shared.objects[key];
  if (auto other_threads = slot.lock()) return other_threads;
  slot = made;
  return made;
}

struct Constant::State {
  Bytes kept;
  std::weak_ptr<const std::byte> cached;
  std::function<Bytes()> restore;  // of a literal that is not kept; set once
  Node recipe;
  uint32_t index = 0;
  std::vector<ConstantPtr> inputs;
  int depth = 0;

  Bytes available() const {
    std::lock_guard lock(table().mutex);
    return kept ? kept : cached.lock();
  }

  bool is_literal() const { return !recipe.op; }

  // Adds the recipe and those of its inputs, so that they fuse. With `reuses`, an input whose bytes
  // are at hand stays a constant.
  Value add_recipe(Graph& graph, std::unordered_map<const Constant*, Value>& added,
                   bool reuses) const {
    Node node = recipe;
    for (const ConstantPtr& input : inputs) {
      if (!added.contains(input.get())) {
        added[input.get()] = input->state_->is_literal() || (reuses && input->state_->available())
                                 ? add_constant(graph, input)
                                 : input->state_->add_recipe(graph, added, reuses);
      }
      node.inputs.push_back(added[input.get()]);
    }
    return {graph.add_unchecked(std::move(node)), index};
  }

  Bytes compute() const {
    if (is_literal()) return restore();
    if (recipe.is("reshape")) return inputs[0]->bytes();
    Graph graph;
    std::unordered_map<const Constant*, Value> added;
    graph.results = {add_recipe(graph, added, true)};
    return evaluate(graph);
  }
};

Constant::Constant(TensorType type)
    : type_(std::move(type)), id_(constants_made++), state_(std::make_unique<State>()) {}

uint64_t Constant::next_id() { return constants_made; }

Constant::~Constant() = default;

std::shared_ptr<Constant> Constant::holding(const TensorType& type, Bytes bytes) {
  std::shared_ptr<Constant> constant(new Constant(type));
  constant->state_->kept = std::move(bytes);
  return constant;
}

ConstantPtr Constant::copy_of(const TensorType& type, const void* data) {
  const size_t nbytes = type.nbytes();
  auto make = [&] {
    std::shared_ptr<std::byte> bytes = allocate_bytes(nbytes);
    if (nbytes > 0) std::memcpy(bytes.get(), data, nbytes);
    return holding(type, std::move(bytes));
  };
  if (nbytes > kInternedBytes) return make();
  const std::string_view contents(static_cast<const char*>(data), nbytes);
  return std::static_pointer_cast<Constant>(shared_object(text("literal ", type, contents), make));
}

ConstantPtr Constant::folded(const Node& node, uint32_t index, std::vector<ConstantPtr> inputs) {
  std::string key = text("folded ", node.name(), " ", index);
  for (const ConstantPtr& input : inputs) key += text(" ", input->id_);
  key += ";" + node.attrs.key();
  return std::static_pointer_cast<Constant>(shared_object(key, [&] {
    std::shared_ptr<Constant> constant(new Constant(node.outputs[index]));
    State& state = *constant->state_;
    state.recipe = node;
    state.recipe.inputs.clear();
    state.index = index;
    for (const ConstantPtr& input : inputs) {
      state.depth = std::max(state.depth, input->state_->depth + 1);
    }
    state.inputs = std::move(inputs);
    if (state.depth > kMaxRecipeDepth) {
      Bytes bytes = state.compute();
      state = {};
      state.kept = std::move(bytes);
    }
    return constant;
  }));
}

Bytes Constant::bytes() const {
  if (Bytes bytes = state_->available()) return bytes;
  Bytes bytes = state_->compute();
  std::lock_guard lock(table().mutex);
  state_->cached = bytes;
  if (type_.nbytes() <= kKeptBytes && !state_->kept) state_->kept = bytes;
  return bytes;
}

Graph Constant::recipe() const {
  Graph graph;
  std::unordered_map<const Constant*, Value> added;
  graph.results = {state_->is_literal() ? add_constant(graph, shared_from_this())
                                        : state_->add_recipe(graph, added, false)};
  return graph;
}

void Constant::rely_on(std::function<Bytes()> restore) const {
  State& state = *state_;
  if (type_.nbytes() <= kKeptBytes) return;
  const auto undo_with = [&](const Node& inverse, const ConstantPtr& operand) {
    state.inputs[0]->rely_on([restore, inverse, operand, type = type_] {
      Graph graph;
      Node node = inverse;
      node.inputs = {add_constant(graph, holding(type, restore()))};
      if (operand) node.inputs.push_back(add_constant(graph, operand));
      graph.results = {{graph.add(std::move(node))}};
      return evaluate(graph);
    });
  };
  if (state.is_literal()) {
    std::lock_guard lock(table().mutex);
    if (!state.kept) return;
    state.restore = std::move(restore);
    state.cached = std::exchange(state.kept, nullptr);
  } else if (state.recipe.is("reshape") || state.recipe.is("bitcast")) {
    state.inputs[0]->rely_on(std::move(restore));
  } else if (state.recipe.is("transpose")) {
    const Ints& axes = state.recipe.attrs.ints("axes");
    Ints back(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) back[axes[i]] = i;
    undo_with({.op = state.recipe.op, .attrs = {{"axes", back}}}, nullptr);
  } else if (state.recipe.is("bitwise_xor") && state.inputs[1]->type().rank() == 0) {
    undo_with({.op = state.recipe.op}, state.inputs[1]);  // as turns uint8 weights into int8
  }
}

ConstantPtr constant_of(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  return node.is("constant") ? node.attrs.object<Constant>("value") : nullptr;
}

void set_evaluator(Evaluator function) { evaluator = function; }

Bytes evaluate(const Graph& graph) {
  if (!evaluator) fail(ErrorKind::Runtime, "constants cannot be computed without the CPU backend");
  return evaluator(graph);
}

}  // namespace mg
