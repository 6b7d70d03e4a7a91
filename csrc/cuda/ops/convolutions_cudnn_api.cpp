#include "cuda/ops/convolutions_cudnn_api.h"

#include <algorithm>
#include <map>

namespace mg::cuda::cudnn {
namespace {

void raise_cudnn_error(const char* function, int status);

struct Api {
  Library library{"libcudnn.so.9", "nvidia/cudnn/lib", raise_cudnn_error};

  Entry<void**> create_handle{library, "cudnnCreate"};
  Entry<void*, StreamHandle> set_stream{library, "cudnnSetStream"};
  Entry<Kind, void**> create{library, "cudnnBackendCreateDescriptor"};
  Entry<void*> destroy{library, "cudnnBackendDestroyDescriptor"};
  Entry<void*> finalize{library, "cudnnBackendFinalize"};
  Entry<void*, Attribute, Type, int64_t, const void*> set{library, "cudnnBackendSetAttribute"};
  Entry<void*, Attribute, Type, int64_t, int64_t*, void*> get{library, "cudnnBackendGetAttribute"};
  Entry<void*, void*, void*> execute{library, "cudnnBackendExecute"};
};

const Api& api() {
  static const Api* opened = new Api;
  return *opened;
}

void raise_cudnn_error(const char* function, int status) {
  char detail[512] = {};
  reinterpret_cast<void (*)(char*, size_t)>(api().library.symbol("cudnnGetLastErrorString"))(
      detail, sizeof detail);
  fail(ErrorKind::Device, function,
       " failed: ", status_text(api().library, "cudnnGetErrorString", status), " ", &detail[0]);
}

}  // namespace

Session& session_of(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* sessions = new std::map<int, Session>;
  const std::lock_guard lock(mutex);
  Session& session = (*sessions)[gpu.index];
  if (!session.handle) api().create_handle(&session.handle);
  return session;
}

struct Descriptor::State {
  ~State() {
    if (raw) deleter(api().destroy)(raw);
  }
  void* raw = nullptr;
  std::vector<Descriptor> parts;
};

Descriptor::Descriptor(Kind kind) : state_(std::make_shared<State>()) {
  api().create(kind, &state_->raw);
}

Descriptor& Descriptor::set(Attribute attribute, Type type, int64_t count, const void* values) {
  api().set(state_->raw, attribute, type, count, values);
  return *this;
}

Descriptor& Descriptor::set(Attribute attribute, const Ints& values) {
  return set(attribute, Type::Int64, static_cast<int64_t>(values.size()), values.data());
}

Descriptor& Descriptor::set(Attribute attribute, const std::vector<Descriptor>& parts) {
  std::vector<void*> raws;
  for (const Descriptor& part : parts) {
    raws.push_back(part.state_->raw);
    state_->parts.push_back(part);
  }
  return set(attribute, Type::BackendDescriptor, static_cast<int64_t>(raws.size()), raws.data());
}

Descriptor& Descriptor::set(Attribute attribute, const Descriptor& part) {
  return set(attribute, std::vector<Descriptor>{part});
}

Descriptor& Descriptor::finalize() {
  api().finalize(state_->raw);
  return *this;
}

bool Descriptor::try_finalize() { return api().finalize.attempt(state_->raw) == 0; }

int64_t Descriptor::integer(Attribute attribute) const {
  int64_t value = 0, count = 0;
  api().get(state_->raw, attribute, Type::Int64, 1, &count, &value);
  return value;
}

std::vector<int> Descriptor::notes(Attribute attribute, Type type) const {
  int64_t count = 0;
  api().get(state_->raw, attribute, type, 0, &count, nullptr);
  std::vector<int> notes(count);
  if (count > 0) api().get(state_->raw, attribute, type, count, &count, notes.data());
  return notes;
}

std::vector<Descriptor> Descriptor::parts(Attribute attribute, Kind kind, int64_t most) const {
  std::vector<Descriptor> parts;
  std::vector<void*> raws;
  for (int64_t i = 0; i < most; ++i) {
    raws.push_back(parts.emplace_back(kind).state_->raw);
    parts.back().state_->parts.push_back(*this);
  }
  int64_t count = 0;
  const int status =
      api().get.attempt(state_->raw, attribute, Type::BackendDescriptor, most, &count, raws.data());
  parts.erase(parts.begin() + (status == 0 ? std::min(count, most) : 0), parts.end());
  return parts;
}

void Descriptor::execute(Session& session, StreamHandle stream,
                         const Descriptor& variant_pack) const {
  api().set_stream(session.handle, stream);
  api().execute(session.handle, state_->raw, variant_pack.state_->raw);
}

}  // namespace mg::cuda::cudnn
