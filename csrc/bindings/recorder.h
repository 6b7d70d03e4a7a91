// Reads and writes the arrays of mpsgraph.numpy, as numpy/_memory.py does, in the common cases.
#pragma once

#include <optional>
#include <unordered_map>

#include "bindings/bindings.h"
#include "graph/graph.h"

namespace mg::lazy {

// What numpy/_shortcuts.py hands over.
struct ArrayPackage {
  explicit ArrayPackage(nb::handle module);

  nb::object ndarray, storage, window, integer, floating, dtype, thread, scopes, clock;
  nb::object bound, value_of, learn, line_of;

  // An instruction in a function, and its "file:line" unless the function is ours.
  struct Site {
    nb::object code;
    std::optional<std::string> source;
  };
  std::unordered_map<std::string, Site> sites;
};

// Elements of a storage, which is dense and in C order.
struct Window {
  int64_t offset = 0;
  Shape shape;
  Ints strides;

  bool operator==(const Window&) const = default;
  bool is_in_c_order() const;
};

// An array whose length is known, and whose storage is a plain one that any code may read.
struct ArrayView {
  nb::object storage;
  Shape whole;
  Window window;
  bool is_scalar = false;
  bool is_weak = false;
  bool is_data = false;  // rather than a number or a constant on the host
};

std::optional<ArrayView> view_of(const ArrayPackage& package, nb::handle object);
bool is_writeable(nb::handle array);
// The recording of this thread, or null if it cannot take shortcuts now.
nb::object recording_for_shortcuts(const ArrayPackage& package);
nb::object make_view(const ArrayPackage& package, nb::handle recording, const ArrayView& of,
                     const Window& window, bool is_writeable);

// Records one op. What gives no value has changed nothing that matters.
class Recorder {
 public:
  // For the device of `array`. It may run what is pending.
  Recorder(ArrayPackage& package, nb::object recording, const ArrayView& array);

  Graph& graph() { return *graph_; }
  nb::handle device() const { return device_; }
  // The caller's line becomes that of the nodes that follow.
  void name(std::string_view op);
  Value add(std::string_view op, Values inputs, Attrs attrs);
  uint32_t add(Node node);

  // All of the array's storage.
  std::optional<Value> contents(const ArrayView& view);
  // `array` is the view as a Python object, or None.
  std::optional<Value> read(nb::handle array, const ArrayView& view);
  // `value` has the array's type, and broadcasts to its shape.
  bool write(const ArrayView& view, Value value);
  nb::object result(Value value, nb::handle dtype, bool is_scalar);
  // One element, which has its value at once if the host can read the storage.
  nb::object element(const ArrayView& view, Value value);

 private:
  void assign(nb::handle storage, Value value);
  void count(const TensorType& result);

  ArrayPackage& package_;
  nb::object recording_, device_, tape_;
  Graph* graph_ = nullptr;
  OriginPtr origin_;
  bool is_explicit_;
  int64_t largest_read_ = 0;
};

}  // namespace mg::lazy
