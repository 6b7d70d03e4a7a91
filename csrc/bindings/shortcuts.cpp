// The common ops on arrays, recorded without Python. Each gives None or false, having changed
// nothing, if Python must do it. None of NumPy's rules for functions is here: a call repeats the
// nodes that Python recorded for one like it. See python/mpsgraph/numpy/_shortcuts.py.
#include <cmath>
#include <cstring>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/recorder.h"
#include "graph/constant.h"
#include "graph/op.h"
#include "runtime/context.h"

namespace mg::lazy {
namespace {

constexpr size_t kMaxTemplates = 4096;
constexpr size_t kMaxArguments = 64;

// The nodes of one call. Its placeholders stand for the arrays, in order.
struct Template {
  Graph graph;
  Value result;
  nb::object dtype;
  bool is_scalar, has_number, takes_any_order;
};

struct Entry {
  enum class State { SeenOnce, Learnt, Refused } state = State::SeenOnce;
  std::shared_ptr<const Template> learnt;
  std::vector<nb::object> named;  // what the key has the addresses of
};

struct Shortcuts {
  ArrayPackage package;
  nb::object with_numbers;  // the functions whose nodes are the same for any number
  std::unordered_map<std::string, Entry> entries;
};
// Dropped when Python exits. A call holds it, since another thread may do that meanwhile.
std::shared_ptr<Shortcuts>& installed() {
  static auto* shortcuts = new std::shared_ptr<Shortcuts>;
  return *shortcuts;
}

template <class T>
void put(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

bool is_a(nb::handle object, nb::handle type) {
  return PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(type.ptr()));
}

std::optional<int64_t> as_integer(const ArrayPackage& package, nb::handle object) {
  if (!PyLong_CheckExact(object.ptr()) && !is_a(object, package.integer)) return {};
  const int64_t value = PyLong_AsLongLong(object.ptr());
  if (value != -1 || !PyErr_Occurred()) return value;
  PyErr_Clear();
  return {};
}

// One of Python's or NumPy's numbers that a double holds exactly.
struct Number {
  double value;
  bool is_integer;
};

std::optional<Number> as_number(const ArrayPackage& package, nb::handle object) {
  if (const auto integer = as_integer(package, object)) {
    constexpr int64_t kExact = int64_t{1} << 53;
    if (*integer > kExact || *integer < -kExact) return {};
    return Number{static_cast<double>(*integer), true};
  }
  const bool is_float =
      PyFloat_CheckExact(object.ptr()) ||
      (is_a(object, package.floating) && nb::cast<int>(object.attr("itemsize")) <= 8);
  return is_float ? std::optional(Number{PyFloat_AsDouble(object.ptr()), false}) : std::nullopt;
}

// Null if NumPy would warn or raise, or if the type is not a common one.
ConstantPtr constant_for(Number number, DType dtype) {
  const double value = number.value;
  const auto of = [&](auto element) { return Constant::copy_of({dtype}, &element); };
  if (dtype == DType::Float64) return of(value);
  if (dtype == DType::Float32) {
    const bool overflows = std::isfinite(value) && std::abs(value) > largest_finite(dtype);
    return overflows ? nullptr : of(static_cast<float>(value));
  }
  if (!number.is_integer) return nullptr;
  if (dtype == DType::Int64) return of(static_cast<int64_t>(value));
  if (dtype == DType::Int32 && std::abs(value) <= INT32_MAX) return of(static_cast<int32_t>(value));
  if (dtype == DType::UInt8 && value >= 0 && value < 256) return of(static_cast<uint8_t>(value));
  return nullptr;
}

// A call's arguments, taken apart. `key` has all but its extents and its number, which `rest` has.
struct Arguments {
  const ArrayPackage& package;
  bool takes_number;
  std::string key = {}, rest = {};
  std::vector<std::pair<nb::handle, ArrayView>> arrays = {};
  std::vector<nb::object> named = {};
  std::optional<Number> number = {};
  size_t count = 0;

  void name(nb::handle object) {
    put(key, object.ptr());
    named.push_back(nb::borrow(object));
  }

  bool add(nb::handle object) {
    if (++count > kMaxArguments) return false;
    name(object.type());
    if (object.type().is(package.ndarray)) {
      auto view = view_of(package, object);
      if (view) arrays.emplace_back(object, std::move(*view));
      return view.has_value();
    }
    if (PyTuple_CheckExact(object.ptr()) || PyList_CheckExact(object.ptr())) {
      put(key, nb::len(object));
      takes_number &= count == 1;
      for (nb::handle item : object) {
        if (!add(item)) return false;
      }
      return true;
    }
    if (const auto found = as_number(package, object)) {
      put(takes_number && !number ? rest : key, found->value);
      if (takes_number && !number) number = found;
      return true;
    }
    const bool is_name =
        PyUnicode_CheckExact(object.ptr()) && PyUnicode_CHECK_INTERNED(object.ptr());
    name(object);
    return is_name || object.is_none() || PyBool_Check(object.ptr()) ||
           PyType_Check(object.ptr()) || is_a(object, package.dtype);
  }

  const ArrayView* first_data() const {
    for (const auto& [object, view] : arrays) {
      if (view.is_data) return &view;
    }
    return nullptr;
  }
};

// A call is learnt the second time that it comes, under the key if that is all that matters.
std::shared_ptr<const Template> template_for(Shortcuts& shortcuts, Arguments& given,
                                             nb::handle function, nb::handle args,
                                             nb::handle kwargs) {
  auto& entries = shortcuts.entries;
  if (entries.size() > kMaxTemplates) entries.clear();
  std::string key = given.key;
  auto found = entries.find(key);
  if (found != entries.end() && found->second.state == Entry::State::Refused) {
    found = entries.find(key += given.rest + '.');
  }
  if (found == entries.end()) {
    entries[key].named = given.named;
    return nullptr;
  }
  if (found->second.state != Entry::State::SeenOnce) return found->second.learnt;

  const nb::object lesson = shortcuts.package.learn(function, args, kwargs);
  Entry entry{Entry::State::Refused, nullptr, given.named};
  const bool is_general = !lesson.is_none() && nb::cast<bool>(lesson.attr("is_general"));
  if (!is_general) entries[given.key] = entry;
  if (!lesson.is_none()) {
    const auto flag = [&](const char* name) { return nb::cast<bool>(lesson.attr(name)); };
    entry.state = Entry::State::Learnt;
    entry.learnt = std::make_shared<Template>(
        Template{Graph(nb::cast<const Graph&>(lesson.attr("nodes"))),
                 Value::from_key(nb::cast<uint64_t>(lesson.attr("result"))), lesson.attr("dtype"),
                 flag("is_scalar"), is_general && given.number, flag("takes_any_order")});
  }
  entries[is_general ? given.key : given.key + given.rest + '.'] = entry;
  return entry.learnt;
}

std::optional<Value> repeated(Recorder& recorder, const Template& learnt, const Values& arrays,
                              std::optional<Number> number) {
  std::vector<uint32_t> moved;
  moved.reserve(learnt.graph.nodes.size());
  const auto now = [&](Value v) {
    return v.node < arrays.size() ? arrays[v.node] : Value{moved[v.node], v.index};
  };
  moved.resize(arrays.size());
  for (size_t id = arrays.size(); id < learnt.graph.nodes.size(); ++id) {
    const Node& old = learnt.graph.nodes[id];
    Node node{.op = old.op, .inputs = old.inputs};
    if (learnt.has_number && old.is("constant")) {
      const ConstantPtr constant = constant_for(*number, old.outputs[0].dtype);
      if (!constant) return {};
      node.attrs.set({"value", constant});
    } else {
      node.attrs = old.attrs;
    }
    for (Value& input : node.inputs) input = now(input);
    moved.push_back(recorder.add(std::move(node)));
  }
  return now(learnt.result);
}

// The result, or `target` once the result is stored in that.
nb::object record_call(nb::handle function, nb::handle args, nb::handle kwargs, nb::handle target) {
  const std::shared_ptr<Shortcuts> shortcuts = installed();
  nb::object recording = shortcuts ? recording_for_shortcuts(shortcuts->package) : nb::object();
  if (!recording.is_valid()) return nb::none();
  const bool takes_number = PySet_Contains(shortcuts->with_numbers.ptr(), function.ptr()) == 1;
  PyErr_Clear();  // if the function cannot be hashed
  Arguments given{shortcuts->package, takes_number};
  given.key.reserve(128);
  given.name(function);
  if (!given.add(args)) return nb::none();
  if (!kwargs.is_none()) {
    for (auto [name, value] : nb::borrow<nb::dict>(kwargs)) {
      given.takes_number = false;
      if (!given.add(name) || !given.add(value)) return nb::none();
    }
  }
  const ArrayView* first = given.first_data();
  if (!first || (!target.is_none() && !(given.arrays[0].second.is_data && is_writeable(target)))) {
    return nb::none();
  }

  try {
    Recorder recorder(shortcuts->package, std::move(recording), *first);
    const nb::object name = nb::getattr(function, "__name__", nb::none());
    if (!PyUnicode_Check(name.ptr())) return nb::none();
    recorder.name(nb::borrow<nb::str>(name).c_str());
    put(given.key, recorder.device().ptr());
    Values arrays;
    bool is_in_c_order = true;
    for (const auto& [object, view] : given.arrays) {
      const std::optional<Value> value = recorder.read(object, view);
      if (!value) return nb::none();
      arrays.push_back(*value);
      put(given.key, recorder.graph().type(*value).dtype);
      put(given.key,
          static_cast<uint8_t>(view.window.shape.size() << 2 | view.is_scalar << 1 | view.is_weak));
      for (const int64_t extent : view.window.shape) put(given.rest, extent);
      is_in_c_order &= view.window.is_in_c_order();
    }
    const auto learnt = template_for(*shortcuts, given, function, args, kwargs);
    if (!learnt || !(is_in_c_order || learnt->takes_any_order || !target.is_none()))
      return nb::none();
    const std::optional<Value> result = repeated(recorder, *learnt, arrays, given.number);
    if (!result) return nb::none();
    if (target.is_none()) return recorder.result(*result, learnt->dtype, learnt->is_scalar);
    const ArrayView& view = given.arrays[0].second;
    const bool fits = !view.is_scalar && recorder.graph().type(*result).shape == view.window.shape;
    return fits && recorder.write(view, *result) ? nb::borrow(target) : nb::none();
  } catch (const Error&) {
    return nb::none();
  }
}

// What a key of integers, slices, None and an ellipsis selects.
struct Selected {
  Window window;
  bool is_element;
};

std::optional<Selected> selected_by(const ArrayPackage& package, const Window& of, nb::handle key) {
  const nb::tuple items =
      PyTuple_CheckExact(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  size_t covered = 0, ellipses = 0;
  for (nb::handle item : items) {
    ellipses += item.is(Py_Ellipsis);
    covered += !item.is_none() && !item.is(Py_Ellipsis);
  }
  if (ellipses > 1 || covered > of.shape.size()) return {};
  Window window{of.offset, {}, {}};
  size_t axis = 0;
  const auto add_axis = [&](int64_t extent, int64_t stride) {
    window.shape.push_back(extent);
    window.strides.push_back(stride);
  };
  const auto keep_until = [&](size_t end) {
    for (; axis < end; ++axis) add_axis(of.shape[axis], of.strides[axis]);
  };
  for (nb::handle item : items) {
    if (item.is_none()) {
      add_axis(1, 0);
    } else if (item.is(Py_Ellipsis)) {
      keep_until(axis + of.shape.size() - covered);
    } else if (PySlice_Check(item.ptr())) {
      const auto* slice = reinterpret_cast<PySliceObject*>(item.ptr());
      for (nb::handle bound : {slice->start, slice->stop, slice->step}) {
        if (!bound.is_none() && !as_integer(package, bound)) return {};
      }
      Py_ssize_t start, stop, step;
      if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
      const int64_t extent = PySlice_AdjustIndices(of.shape[axis], &start, &stop, step);
      if (extent > 0) window.offset += start * of.strides[axis];
      add_axis(extent, of.strides[axis++] * (extent > 1 ? step : 1));
    } else {
      const std::optional<int64_t> index = as_integer(package, item);
      if (!index || *index < -of.shape[axis] || *index >= of.shape[axis]) return {};
      window.offset += (*index + (*index < 0) * of.shape[axis]) * of.strides[axis];
      ++axis;
    }
  }
  keep_until(of.shape.size());
  if (window.shape.size() > kMaxRank) return {};
  const bool is_element = window.shape.empty() && ellipses == 0;
  return Selected{std::move(window), is_element};
}

// Runs `step` with the recording, and the part of the array that a basic key selects.
template <class Step>
nb::object with_part(nb::handle array, nb::handle key, Step step) {
  const std::shared_ptr<Shortcuts> shortcuts = installed();
  nb::object recording = shortcuts ? recording_for_shortcuts(shortcuts->package) : nb::object();
  auto view = recording.is_valid() ? view_of(shortcuts->package, array) : std::nullopt;
  if (!view || !view->is_data || view->is_scalar) return nb::none();
  auto selected = selected_by(shortcuts->package, view->window, key);
  if (!selected) return nb::none();
  view->window = std::move(selected->window);
  try {
    return step(shortcuts->package, recording, *view, selected->is_element);
  } catch (const Error&) {
    return nb::none();
  }
}

nb::object get_item(nb::handle array, nb::handle key) {
  return with_part(array, key,
                   [&](ArrayPackage& package, const nb::object& recording, const ArrayView& part,
                       bool is_element) -> nb::object {
                     if (!is_element)
                       return make_view(package, recording, part, part.window, is_writeable(array));
                     Recorder recorder(package, recording, part);
                     recorder.name("index");
                     const std::optional<Value> value = recorder.read(nb::none(), part);
                     return value ? recorder.element(part, *value) : nb::none();
                   });
}

nb::object set_item(nb::handle array, nb::handle key, nb::handle value) {
  return with_part(
      array, key,
      [&](ArrayPackage& package, const nb::object& recording, const ArrayView& part,
          bool) -> nb::object {
        const std::optional<ArrayView> source = view_of(package, value);
        const std::optional<Number> number = source ? std::nullopt : as_number(package, value);
        if (!is_writeable(array) || !(source || number)) return nb::none();
        // As it is after `a[key] += b`.
        if (source && source->storage.is(part.storage) && source->window == part.window)
          return nb::bool_(true);
        Recorder recorder(package, recording, part);
        recorder.name("index");
        std::optional<Value> given;
        if (source) {
          given = recorder.read(value, *source);
        } else if (const std::optional<Value> whole = recorder.contents(part)) {
          const ConstantPtr constant = constant_for(*number, recorder.graph().type(*whole).dtype);
          if (constant) given = recorder.add("constant", {}, {{"value", constant}});
        }
        return given && recorder.write(part, *given) ? nb::object(nb::bool_(true)) : nb::none();
      });
}

// The one element of data that the host can read, as a Python number, if its type is a common one.
nb::object as_python_number(nb::handle data) {
  if (Py_TYPE(data.ptr()) != array_types.tensor_data) return nb::none();
  const Array& array = *nb::inst_ptr<Array>(data);
  if (!array.host() || array.buffer->may_have_producer() || array.type.size() != 1) {
    return nb::none();
  }
  const auto as = [&](auto element) {
    std::memcpy(&element, array.host(), sizeof element);
    return nb::cast(element);
  };
  const DType dtype = array.type.dtype;
  if (dtype == DType::Bool) return as(bool{});
  if (dtype == DType::Int64) return as(int64_t{});
  if (dtype == DType::Float32) return as(float{});
  return dtype == DType::Float64 ? as(double{}) : nb::none();
}

}  // namespace
}  // namespace mg::lazy

void mg::bind_shortcuts(nb::module_& module) {
  using namespace lazy;
  using namespace nb::literals;
  module.def(
      "install_shortcuts",
      [](nb::handle from) {
        installed() = from.is_none() ? nullptr
                                     : std::make_shared<Shortcuts>(Shortcuts{
                                           ArrayPackage(from), from.attr("WITH_NUMBERS"), {}});
      },
      "module"_a.none());
  module.def("record_call", record_call, "function"_a, "args"_a, "kwargs"_a.none(),
             "target"_a.none());
  module.def("as_number", as_python_number);
  module.def("record_get_item", get_item, "array"_a, "key"_a.none());
  module.def("record_set_item", set_item, "array"_a, "key"_a.none(), "value"_a.none());
}
