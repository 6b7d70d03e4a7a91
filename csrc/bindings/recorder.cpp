#include "bindings/recorder.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "bindings/arrays.h"
#include "graph/op.h"
#include "runtime/context.h"

// An interned name, made once.
#define NAME(name)                                                       \
  [] {                                                                   \
    static PyObject* const interned = PyUnicode_InternFromString(#name); \
    return interned;                                                     \
  }()

namespace mg::lazy {
namespace {

constexpr size_t kMaxSites = 4096;
// How many updates a read looks past, for the value that it wants.
constexpr int kMaxUpdatesSkipped = 32;

nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

nb::object get(nb::handle object, PyObject* name) {
  return checked(PyObject_GenericGetAttr(object.ptr(), name));
}

void set(nb::handle object, PyObject* name, nb::handle value) {
  if (PyObject_GenericSetAttr(object.ptr(), name, value.ptr()) != 0) throw nb::python_error();
}

bool holds(nb::handle object, PyObject* name) {
  return PyObject_IsTrue(get(object, name).ptr()) == 1;
}

int64_t integer(nb::handle object, PyObject* name) { return nb::cast<int64_t>(get(object, name)); }

void increase(nb::handle object, PyObject* name, int64_t amount) {
  set(object, name, nb::int_(integer(object, name) + amount));
}

void append_weakly(nb::handle list, nb::handle object) {
  nb::borrow<nb::list>(list).append(checked(PyWeakref_NewRef(object.ptr(), nullptr)));
}

nb::object instance_of(nb::handle type) {
  return checked(PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(type.ptr()),
                                          nb::tuple().ptr(), nullptr));
}

Ints to_ints(nb::handle tuple) {
  Ints ints;
  ints.reserve(nb::len(nb::borrow<nb::tuple>(tuple)));
  for (nb::handle item : nb::borrow<nb::tuple>(tuple)) ints.push_back(nb::cast<int64_t>(item));
  return ints;
}

nb::object to_tuple(const Ints& ints) {
  nb::object tuple = checked(PyTuple_New(ints.size()));
  for (size_t i = 0; i < ints.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(ints[i]).release().ptr());
  }
  return tuple;
}

Window all_of(const Shape& shape) {
  Window window{0, shape, Ints(shape.size(), 1)};
  for (size_t i = shape.size(); i-- > 1;) window.strides[i - 1] = window.strides[i] * shape[i];
  return window;
}

// A window as one slice for each axis of its storage, as `_slices_in` of numpy/_layout.py finds it.
struct Slices {
  Ints starts, steps;
  Shape counts;
  Ints order;  // the storage's axes, in the window's order

  bool is_permuted() const { return !std::ranges::is_sorted(order); }
  int64_t last(size_t axis) const { return starts[axis] + (counts[axis] - 1) * steps[axis]; }

  Attrs attrs(const Shape& whole) const {
    Ints axes, from, to, by;
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      if (counts[axis] == whole[axis] && steps[axis] == 1) continue;
      const int64_t stop = last(axis) + (steps[axis] > 0 ? 1 : -1);
      axes.push_back(axis);
      from.push_back(starts[axis]);
      to.push_back(stop < 0 ? -whole[axis] - 1 : stop);
      by.push_back(steps[axis]);
    }
    return {{"axes", axes}, {"starts", from}, {"stops", to}, {"steps", by}};
  }

  bool is_all_of(const Shape& whole) const {
    return counts == whole && std::ranges::all_of(steps, [](int64_t n) { return n == 1; });
  }
};

std::optional<Slices> slices_of(const Shape& whole, const Window& window) {
  if (element_count(window.shape) == 0) return {};
  const size_t rank = whole.size();
  const Ints units = all_of(whole).strides;
  Slices found{Ints(rank), Ints(rank, 1), Shape(rank, 1), Ints(rank)};
  for (size_t i = 0; i < rank; ++i) found.starts[i] = window.offset / units[i] % whole[i];
  Ints owners;
  for (size_t i = 0; i < window.shape.size(); ++i) {
    if (window.shape[i] == 1) continue;
    const int64_t stride = window.strides[i];
    size_t axis = 0;
    while (axis < rank && units[axis] > std::abs(stride)) ++axis;
    if (axis == rank || stride % units[axis] != 0 || found.counts[axis] > 1) return {};
    found.steps[axis] = stride / units[axis];
    found.counts[axis] = window.shape[i];
    if (found.last(axis) < 0 || found.last(axis) >= whole[axis]) return {};
    owners.push_back(axis);
  }
  for (size_t axis = 0, next = 0; axis < rank; ++axis) {
    found.order[axis] = found.counts[axis] > 1 ? owners[next++] : axis;
  }
  return found;
}

// The part's value if the latest update that touches it wrote just it. Otherwise `whole` becomes
// the feed that the updates began from, if none touches it. A cut then need not make the updated
// whole. A large part is read from the whole, since both would otherwise be written to memory.
std::optional<Value> skip_updates(const Graph& graph, Value& whole, const Slices& part) {
  Value earlier = whole;
  for (int i = 0; i < kMaxUpdatesSkipped && graph.producer(earlier).is("index_update"); ++i) {
    const Node& update = graph.producer(earlier);
    const Ints& axes = update.attrs.ints("axes");
    bool is_apart = false;
    bool is_same = graph.type(update.inputs[1]).shape == part.counts &&
                   part.steps == Ints(part.steps.size(), 1);
    for (size_t k = 0; k < axes.size(); ++k) {
      const int64_t start = update.attrs.ints("starts")[k], stop = update.attrs.ints("stops")[k];
      if (axes[k] < 0 || update.attrs.ints("steps")[k] != 1 || start < 0 || stop < 0) return {};
      const int64_t first = part.starts[axes[k]], last = part.last(axes[k]);
      is_apart |= std::max(first, last) < start || std::min(first, last) >= stop;
      is_same &= first == start && last + 1 == stop;
    }
    for (size_t axis = 0; axis < part.counts.size(); ++axis) {
      const bool is_sliced = std::ranges::count(axes, static_cast<int64_t>(axis)) > 0;
      is_same &= is_sliced || part.counts[axis] == graph.type(whole).shape[axis];
    }
    const bool is_small = graph.type(update.inputs[1]).size() * 4 <= graph.type(whole).size();
    if (is_same && is_small) return update.inputs[1];
    if (!is_apart) return {};
    earlier = update.inputs[0];
  }
  if (graph.producer(earlier).is("placeholder")) whole = earlier;
  return {};
}

const std::string& callers_line(ArrayPackage& package) {
  static const std::string none;
  if (package.sites.size() > kMaxSites) package.sites.clear();
  auto frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame.is_valid()) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const PyObject* address = code.ptr();
    const int instruction = PyFrame_GetLasti(raw);
    std::string key(reinterpret_cast<const char*>(&address), sizeof address);
    key.append(reinterpret_cast<const char*>(&instruction), sizeof instruction);
    auto site = package.sites.find(key);
    if (site == package.sites.end()) {
      const nb::object line = package.line_of(frame);
      ArrayPackage::Site made{code, {}};
      if (!line.is_none()) made.source = nb::borrow<nb::str>(line).c_str();
      site = package.sites.emplace(key, std::move(made)).first;
    }
    if (site->second.source) return *site->second.source;
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return none;
}

nb::object make_array(const ArrayPackage& package, nb::handle recording, nb::handle storage) {
  nb::object array = instance_of(package.ndarray);
  set(array, NAME(_storage), storage);
  if (holds(recording, NAME(is_explicit))) append_weakly(get(recording, NAME(made)), array);
  return array;
}

const Array* as_tensor_data(nb::handle data) {
  return Py_TYPE(data.ptr()) == array_types.tensor_data ? nb::inst_ptr<Array>(data) : nullptr;
}

}  // namespace

ArrayPackage::ArrayPackage(nb::handle module)
    : ndarray(module.attr("ndarray")),
      storage(module.attr("Storage")),
      window(module.attr("Window")),
      integer(module.attr("np").attr("integer")),
      floating(module.attr("np").attr("floating")),
      dtype(module.attr("np").attr("dtype")),
      thread(module.attr("THREAD")),
      scopes(module.attr("OPEN_SCOPES")),
      clock(module.attr("CLOCK")),
      bound(module.attr("bound_pending_work")),
      value_of(module.attr("value_of")),
      learn(module.attr("learn")),
      line_of(module.attr("line_of")) {}

bool Window::is_in_c_order() const {
  int64_t outer = INT64_MAX;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] <= 1 || strides[i] == 0) continue;
    if (std::abs(strides[i]) > outer) return false;
    outer = std::abs(strides[i]);
  }
  return true;
}

std::optional<ArrayView> view_of(const ArrayPackage& package, nb::handle object) {
  if (!object.type().is(package.ndarray) || !get(object, NAME(_selection)).is_none()) return {};
  ArrayView view;
  view.storage = get(object, NAME(_storage));
  if (!view.storage.type().is(package.storage) || holds(view.storage, NAME(scopes))) return {};
  const bool is_on_host = !get(view.storage, NAME(host)).is_none();
  if (is_on_host && !holds(view.storage, NAME(is_constant))) return {};
  view.whole = to_ints(get(view.storage, NAME(shape)));
  const nb::object window = get(object, NAME(_window));
  if (window.is_none()) {
    view.window = all_of(view.whole);
  } else {
    const auto parts = nb::borrow<nb::tuple>(window);
    view.window = {nb::cast<int64_t>(parts[0]), to_ints(parts[1]), to_ints(parts[2])};
  }
  view.is_scalar = view.window.shape.empty() && holds(object, NAME(_is_scalar));
  view.is_weak = view.is_scalar && holds(object, NAME(_is_weak));
  const bool is_number = view.is_scalar && !get(object, NAME(_number)).is_none();
  view.is_data = !is_on_host && !view.is_weak && !is_number;
  return view;
}

bool is_writeable(nb::handle array) { return holds(array, NAME(_is_writeable)); }

nb::object recording_for_shortcuts(const ArrayPackage& package) {
  nb::object recording = nb::getattr(package.thread, NAME(recording));
  if (recording.is_none() || !holds(recording, NAME(has_shortcuts))) return {};
  if (holds(recording, NAME(depth))) return {};
  PyObject* scopes = nullptr;
  if (PyContextVar_Get(package.scopes.ptr(), nullptr, &scopes) != 0) throw nb::python_error();
  return nb::len(nb::steal(scopes)) == 0 ? recording : nb::object();
}

nb::object make_view(const ArrayPackage& package, nb::handle recording, const ArrayView& of,
                     const Window& window, bool is_writeable) {
  nb::object view = make_array(package, recording, of.storage);
  if (!is_writeable) set(view, NAME(_is_writeable), Py_False);
  if (window.shape == of.whole && window == all_of(of.whole)) return view;
  const nb::tuple parts = nb::make_tuple(
      nb::make_tuple(window.offset, to_tuple(window.shape), to_tuple(window.strides)));
  auto* type = reinterpret_cast<PyTypeObject*>(package.window.ptr());
  set(view, NAME(_window), checked(PyTuple_Type.tp_new(type, parts.ptr(), nullptr)));
  return view;
}

Recorder::Recorder(ArrayPackage& package, nb::object recording, const ArrayView& array)
    : package_(package),
      recording_(std::move(recording)),
      is_explicit_(holds(recording_, NAME(is_explicit))) {
  device_ = get(is_explicit_ ? recording_ : array.storage, NAME(device));
  set(recording_, NAME(device), device_);
  const auto open = [&] {
    const nb::object tapes = get(recording_, NAME(_tapes));
    PyObject* found = PyDict_GetItem(tapes.ptr(), get(device_, NAME(_context)).ptr());
    tape_ = found ? nb::handle(found)() : nb::none();
    if (tape_.is_none()) tape_ = get(recording_, NAME(tape));
    graph_ = nb::inst_ptr<Graph>(get(tape_, NAME(_nodes)));
  };
  open();
  const size_t pending = std::max(graph_->nodes.size(), nb::len(get(tape_, NAME(live))));
  if (static_cast<int64_t>(pending) >= integer(recording_, NAME(max_nodes)) ||
      integer(tape_, NAME(held_bytes)) >= integer(recording_, NAME(max_bytes)) ||
      (is_explicit_ && integer(recording_, NAME(ops)) >= integer(recording_, NAME(next_report)))) {
    package_.bound(recording_);
    open();
  }
}

void Recorder::name(std::string_view op) {
  origin_ = std::make_shared<Origin>(Origin{std::string(op), "", callers_line(package_)});
}

uint32_t Recorder::add(Node node) {
  node.origin = origin_;
  return graph_->add(std::move(node));
}

Value Recorder::add(std::string_view op, Values inputs, Attrs attrs) {
  return {add({.op = &op_named(op), .inputs = std::move(inputs), .attrs = std::move(attrs)})};
}

std::optional<Value> Recorder::contents(const ArrayView& view) {
  const nb::handle storage = view.storage;
  nb::object value;
  if (get(storage, NAME(tape)).is(tape_)) {
    value = get(storage, NAME(value));
  } else {
    const nb::object data = get(storage, NAME(data));
    const Array* array = as_tensor_data(data);
    if (!array || &array->context() != nb::inst_ptr<Context>(get(device_, NAME(_context))))
      return {};
    const auto entered = nb::borrow<nb::dict>(get(tape_, NAME(_entered)));
    const nb::object identity = checked(PyLong_FromVoidPtr(data.ptr()));
    value = nb::borrow(PyDict_GetItem(entered.ptr(), identity.ptr()));
    if (!value.is_valid()) {
      const Attrs attrs{{"dtype", array->type.dtype}, {"shape", array->type.shape}};
      value = nb::int_(add("placeholder", {}, attrs).key());
      nb::borrow<nb::dict>(get(tape_, NAME(feeds)))[value] = data;
      entered[identity] = value;
      increase(tape_, NAME(held_bytes), array->type.nbytes());
    }
    nb::borrow<nb::dict>(get(tape_, NAME(stamps)))[value] = get(storage, NAME(stamp));
  }
  // What only Python's floats went into may have to be computed on the CPU.
  if (PyDict_GetItem(get(tape_, NAME(_in_prelude)).ptr(), value.ptr())) return {};
  if (!holds(storage, NAME(first_use))) {
    set(storage, NAME(first_use), checked(PyIter_Next(package_.clock.ptr())));
  }
  return Value::from_key(nb::cast<uint64_t>(value));
}

std::optional<Value> Recorder::read(nb::handle array, const ArrayView& view) {
  const Shape& shape = view.window.shape;
  largest_read_ = std::max(largest_read_, element_count(shape));
  if (!is_explicit_ && !get(view.storage, NAME(device)).is(device_)) return {};
  std::optional<Value> value = view.is_data ? contents(view) : std::nullopt;
  if (value && shape == view.whole && view.window == all_of(shape)) return value;
  const auto slices = value ? slices_of(view.whole, view.window) : std::nullopt;
  if (!slices) {
    const nb::object key =
        is_explicit_ && !array.is_none() ? package_.value_of(array, tape_) : nb::none();
    if (key.is_none()) return {};
    return Value::from_key(nb::cast<uint64_t>(key));
  }
  if (const auto written = skip_updates(*graph_, *value, *slices)) {
    value = written;
  } else if (!slices->is_all_of(view.whole)) {
    value = add("index", {*value}, slices->attrs(view.whole));
  }
  if (slices->is_permuted()) value = add("transpose", {*value}, {{"axes", slices->order}});
  return graph_->type(*value).shape == shape ? *value
                                             : add("reshape", {*value}, {{"shape", shape}});
}

void Recorder::assign(nb::handle storage, Value value) {
  if (!get(storage, NAME(tape)).is(tape_)) append_weakly(get(tape_, NAME(live)), storage);
  set(storage, NAME(tape), tape_);
  set(storage, NAME(value), nb::int_(value.key()));
}

void Recorder::count(const TensorType& result) {
  if (!is_explicit_) return;
  increase(recording_, NAME(ops), 1);
  increase(recording_, NAME(scalar_ops), result.rank() == 0);
  increase(recording_, NAME(elements), std::max(largest_read_, result.size()));
}

bool Recorder::write(const ArrayView& view, Value value) {
  const auto slices = slices_of(view.whole, view.window);
  std::optional<Value> whole = slices && !slices->is_permuted() ? contents(view) : std::nullopt;
  if (!whole || graph_->type(*whole).dtype != graph_->type(value).dtype) return false;
  if (graph_->type(value).shape != view.window.shape) {
    value = add("broadcast_to", {value}, {{"shape", view.window.shape}});
  }
  count(graph_->type(value));
  if (view.window.shape != slices->counts)
    value = add("reshape", {value}, {{"shape", slices->counts}});
  if (!slices->is_all_of(view.whole)) {
    value = add("index_update", {*whole, value}, slices->attrs(view.whole));
  }
  assign(view.storage, value);
  set(view.storage, NAME(data), Py_None);
  set(view.storage, NAME(first_use), nb::int_(0));
  increase(view.storage, NAME(version), 1);
  return true;
}

nb::object Recorder::result(Value value, nb::handle dtype, bool is_scalar) {
  const TensorType type = graph_->type(value);
  const nb::object storage = instance_of(package_.storage);
  set(storage, NAME(shape), to_tuple(type.shape));
  set(storage, NAME(dtype), dtype);
  set(storage, NAME(device), device_);
  assign(storage, value);
  count(type);
  nb::object array = make_array(package_, recording_, storage);
  if (is_scalar && type.rank() == 0) set(array, NAME(_is_scalar), Py_True);
  return array;
}

nb::object Recorder::element(const ArrayView& view, Value value) {
  const nb::object data = get(view.storage, NAME(data));
  nb::object scalar = result(value, get(view.storage, NAME(dtype)), true);
  const Array* whole = as_tensor_data(data);
  // In a jitted function a read must cut, since that is how a replay is ruled out.
  if (!is_explicit_ && whole && whole->host() && !whole->buffer->may_have_producer()) {
    const size_t nbytes = itemsize(whole->type.dtype);
    Array copy = Array::allocate(whole->context(), {whole->type.dtype});
    if (!copy.host()) return scalar;
    std::memcpy(copy.host(), whole->host() + view.window.offset * nbytes, nbytes);
    const nb::object storage = get(scalar, NAME(_storage));
    set(storage, NAME(data), make_tensor_data(std::move(copy)));
    set(storage, NAME(stamp), checked(PyIter_Next(package_.clock.ptr())));
  }
  return scalar;
}

}  // namespace mg::lazy
