// DLPack capsules, both ways. Waiting for pending work is left to the Python side (B106).
// nanobind's ndarray is not used, since it neither checks versions nor knows the copied flag.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include "bindings/arrays.h"
#include "bindings/gil.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mg {
namespace {

using Tensor = nb::dlpack::dltensor;

constexpr int kHost = 1, kCuda = 2, kCudaHost = 3, kMetal = 8, kRocmHost = 11, kCudaManaged = 13;
constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnly = 1, kIsCopied = 2;

struct Legacy {  // DLManagedTensor
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";

  Tensor tensor;
  void* manager = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {  // DLManagedTensorVersioned
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";

  uint32_t major = kMajorVersion, minor = 0;
  void* manager = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  Tensor tensor;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw nb::buffer_error(text(parts...).c_str());
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::Bool       ? Code::Bool
                    : is_signed(dtype)         ? Code::Int
                    : is_unsigned(dtype)       ? Code::UInt
                    : dtype == DType::BFloat16 ? Code::Bfloat
                    : is_complex(dtype)        ? Code::Complex
                                               : Code::Float;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(itemsize(dtype) * 8), 1};
}

DType from_dlpack(nb::dlpack::dtype dtype) {
  for (const DTypeInfo& info : kDTypes) {
    if (to_dlpack(info.dtype) == dtype) return info.dtype;
  }
  fail(ErrorKind::Type, "no dtype has DLPack's type code ", dtype.code, " with ", dtype.bits,
       " bits", dtype.lanes == 1 ? "" : text(" in ", dtype.lanes, " lanes"),
       "; cast the tensor first");
}

Context& context_of(const Tensor& tensor) {
  const int kind = tensor.device.device_type;
  if (kind == kHost || kind == kCudaHost || kind == kRocmHost) return cpu_context();
  if (kind != kMetal && kind != kCuda && kind != kCudaManaged) {
    refuse("memory of DLPack device type ", kind, " cannot be used; copy it to the host first");
  }
  const WithoutGil released;
  return open_context(kind == kMetal ? "metal" : "cuda", tensor.device.device_id);
}

TensorType type_of(const Tensor& tensor) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape)) refuse("the tensor has no shape");
  TensorType type{from_dlpack(tensor.dtype), Shape(tensor.shape, tensor.shape + tensor.ndim)};
  if (!type.is_concrete()) refuse("the tensor has a negative extent: ", type.shape);
  check_limits("a DLPack tensor", type);
  return type;
}

// In bytes. Null strides mean C order, and the stride of an axis of one element means nothing.
Ints strides_of(const Tensor& tensor, const TensorType& type) {
  constexpr int64_t kLongestReach = int64_t{1} << 55;
  if (!tensor.strides || type.size() == 0) return {};
  Ints strides;
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    const int64_t stride = type.shape[axis] == 1 ? 0 : tensor.strides[axis];
    const int64_t most = kLongestReach / type.shape[axis];
    if (stride > most || stride < -most) refuse("no memory has a stride of ", stride, " elements");
    strides.push_back(stride * static_cast<int64_t>(itemsize(type.dtype)));
  }
  return unless_contiguous(type, std::move(strides));
}

template <class Managed>
void call_deleter(void* pointer) noexcept {
  const nb::error_scope pending;  // the deleter may run Python code while an exception unwinds
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

// Marks the capsule as used. The deleter is called with the GIL held, since most will wait for it,
// which a queue's thread must not do.
template <class Managed>
std::shared_ptr<const void> take_over(nb::handle capsule, Managed* managed) {
  if (!PyCapsule_IsValid(capsule.ptr(), Managed::kName)) refuse("the capsule has been used");
  const nb::capsule owner(managed, call_deleter<Managed>);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return keep_alive(owner);
}

// A tensor that is refused stays in its capsule, whose destructor then deletes it.
template <class Managed>
Array import_tensor(nb::handle capsule, Managed* managed, bool readonly) {
  const Tensor tensor = managed->tensor;
  Array array{.buffer = {}, .type = type_of(tensor), .readonly = readonly};
  array.strides = strides_of(tensor, array.type);
  Context& context = context_of(tensor);
  context.check_usable();
  const auto owner = take_over(capsule, managed);
  const Reach reach = reach_of(array.type, array.strides);
  if (reach.nbytes == 0) {
    array.buffer = Buffer::allocate(context, 0);
    return array;
  }
  if (!tensor.data) refuse("the tensor has elements, but no memory");

  void* handle = tensor.data;
  size_t nbytes = reach.nbytes;
  if (tensor.device.device_type == kMetal) {  // `data` is the MTLBuffer itself (B104)
    array.offset = tensor.byte_offset;
    if (array.offset < reach.before || array.offset > INT64_MAX) {
      refuse("the tensor lies outside its buffer");
    }
    nbytes += array.offset - reach.before;
  } else {
    array.offset = reach.before;
    handle = static_cast<std::byte*>(handle) + tensor.byte_offset - reach.before;
  }
  array.buffer = context.is_cpu
                     ? Buffer::borrow(handle, nbytes, owner)
                     : Buffer::adopt(context, context.device.wrap_handle(handle, nbytes), owner);
  return array;
}

// Null unless it is an unused capsule of that kind.
template <class Managed>
Managed* contents_of(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

// The array, and whether the producer made it as a copy.
std::pair<Array, bool> import_capsule(nb::handle capsule) {
  if (Legacy* managed = contents_of<Legacy>(capsule.ptr())) {
    return {import_tensor(capsule, managed, false), false};
  }
  Versioned* managed = contents_of<Versioned>(capsule.ptr());
  if (!managed) fail(ErrorKind::Type, "__dlpack__ did not give an unused DLPack capsule");
  if (managed->major != kMajorVersion) {
    refuse("the tensor is of DLPack ", managed->major, ".", managed->minor, ", and 1 is supported");
  }
  const uint64_t flags = managed->flags;
  return {import_tensor(capsule, managed, flags & kReadOnly), flags & kIsCopied};
}

// It holds no Python object, so a consumer may delete it on any thread, without the GIL.
template <class Managed>
struct Export {
  Managed managed;
  Array array;
  Ints strides;
};

Tensor describe(Array& array, Ints& strides, int device_type) {
  Tensor tensor;
  tensor.device = {device_type, device_type == kHost ? 0 : array.context().device.index};
  tensor.ndim = static_cast<int32_t>(array.type.rank());
  tensor.dtype = to_dlpack(array.type.dtype);
  tensor.shape = array.type.shape.data();
  tensor.strides = strides.data();
  if (array.type.size() == 0) return tensor;
  if (device_type == kHost) {
    tensor.data = array.host();
  } else if (device_type == kMetal) {
    tensor.data = array.buffer->memory()->handle;
    tensor.byte_offset = array.offset;
  } else {  // most consumers of addresses ignore byte_offset
    tensor.data = static_cast<std::byte*>(array.buffer->memory()->handle) + array.offset;
  }
  return tensor;
}

template <class Managed>
nb::object export_as(Managed managed, const Array& array, int device_type) {
  std::unique_ptr<Export<Managed>> held(
      new Export<Managed>{managed, array, contiguous_strides(array.type.shape)});
  held->managed.tensor = describe(held->array, held->strides, device_type);
  held->managed.manager = held.get();
  held->managed.deleter = [](Managed* self) {
    delete static_cast<Export<Managed>*>(self->manager);
  };
  PyObject* capsule = PyCapsule_New(&held->managed, Managed::kName, [](PyObject* dropped) {
    if (Managed* unused = contents_of<Managed>(dropped)) call_deleter<Managed>(unused);
  });
  if (!capsule) nb::raise_python_error();
  held.release();
  return nb::steal(capsule);
}

// `array` is in C order.
nb::object export_capsule(const Array& array, int device_type, bool is_versioned, bool is_copy) {
  if (!is_versioned) {
    if (!array.readonly) return export_as(Legacy{}, array, device_type);
    refuse("read-only data can be exported only to consumers of DLPack 1.0 or later");
  }
  Versioned managed;
  managed.flags = (array.readonly ? kReadOnly : 0) | (is_copy ? kIsCopied : 0);
  return export_as(managed, array, device_type);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("import_dlpack", &import_capsule);
  module.def("export_dlpack", &export_capsule, "array"_a, "device_type"_a, "is_versioned"_a,
             "is_copy"_a);
}

}  // namespace mg
