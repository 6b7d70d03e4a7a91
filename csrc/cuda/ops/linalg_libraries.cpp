#include "cuda/ops/linalg_libraries.h"

#include <algorithm>
#include <map>

#include "graph/cancellation.h"

namespace mg::cuda::linalg {
namespace {

Session& session_of(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* sessions = new std::map<int, Session>;
  const std::lock_guard lock(mutex);
  Session& session = (*sessions)[gpu.index];
  if (!session.blas) blas().create(&session.blas);
  if (!session.solver) solver().create(&session.solver);
  if (!session.parameters) solver().create_parameters(&session.parameters);
  if (!session.svd_settings) solver().create_svd_settings(&session.svd_settings);
  if (!session.eigh_settings) solver().create_eigh_settings(&session.eigh_settings);
  if (!session.latest_call) driver().create_event(&session.latest_call, kEventWithoutTiming);
  return session;
}

// The handles have device memory of their own, so work on one stream waits for that on the last.
class Turn {
 public:
  Turn(Session& session, StreamHandle stream) : lock_(session.mutex), session_(session) {
    driver().wait_for_event(stream, session.latest_call, 0);
    blas().set_stream(session.blas, stream);
    solver().set_stream(session.solver, stream);
    session.stream = stream;
  }
  ~Turn() { driver().record_event.attempt(session_.latest_call, session_.stream); }

 private:
  const std::lock_guard<std::mutex> lock_;
  const Session& session_;
};

}  // namespace

const Blas& blas() {
  static const Blas* opened = new Blas;
  return *opened;
}

const Solver& solver() {
  static const Solver* opened = new Solver;
  return *opened;
}

void raise_blas_error(const char* function, int status) {
  fail(status == kBlasHasNoMemory ? ErrorKind::Memory : ErrorKind::Device, function,
       " failed: ", status_text(blas().library, "cublasGetStatusString", status));
}

void raise_solver_error(const char* function, int status) {
  fail(status == kSolverHasNoMemory ? ErrorKind::Memory : ErrorKind::Device, function,
       " failed with status ", status);
}

Workspace::Workspace(Planner& planner, const std::function<void(const Session&, Workspace&)>& ask) {
  Session& session = session_of(planner.gpu);
  const std::lock_guard lock(session.mutex);
  ask(session, *this);
  device = planner.workspace(std::max<size_t>(device_bytes, 1));
  host.reset(new std::byte[host_bytes]);
}

void Workspace::need(size_t on_device, size_t on_host) {
  device_bytes = std::max(device_bytes, on_device);
  host_bytes = std::max(host_bytes, on_host);
}

void add_calls(Planner& planner, std::string_view routine, int64_t count, int64_t at_once,
               std::vector<Batched> arguments,
               std::function<void(const Session&, const Address* at, int matrices)> call) {
  std::vector<Ref> starts;
  for (const Batched& argument : arguments) starts.push_back(argument.start);
  const auto run = [=, &session = session_of(planner.gpu)](StreamHandle stream, Address* at) {
    const Turn turn(session, stream);
    for (int64_t first = 0; first < count; first += at_once) {
      check_cancelled();
      call(session, at, static_cast<int>(std::min(at_once, count - first)));
      for (size_t i = 0; i < arguments.size(); ++i) at[i] += at_once * arguments[i].stride;
    }
  };
  planner.add_unreplayable(std::move(starts), run, routine);
}

}  // namespace mg::cuda::linalg
