#include <algorithm>
#include <optional>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/ops.h"

namespace mg::cuda {
namespace {

constexpr int64_t kLargestPrime = 17;
constexpr int64_t kFewestPerThread = 8;    // points
constexpr int64_t kThreadBytes = 200;      // of the points in a thread's registers
constexpr int64_t kBlockBytes = 32 << 10;  // of those in shared memory
constexpr int64_t kBankBytes = 128;        // across all of its banks

// Largest first. Empty if there is one above kLargestPrime.
Ints prime_factors(int64_t length) {
  Ints primes;
  for (int64_t prime = 2; prime <= kLargestPrime; ++prime) {
    for (; length % prime == 0; length /= prime) primes.insert(primes.begin(), prime);
  }
  return length == 1 ? primes : Ints{};
}

// Few factors of like size, none above `most`.
Ints radices_of(int64_t length, int64_t most) {
  for (size_t count = 1;; ++count) {
    Ints radices(count, 1);
    for (int64_t prime : prime_factors(length)) {
      *std::min_element(radices.begin(), radices.end()) *= prime;
    }
    if (*std::max_element(radices.begin(), radices.end()) <= most) return radices;
  }
}

// Four threads or more share a join where they can, so that together they move 32 bytes at a time.
Ints stages_of(int64_t radix, int64_t point_bytes) {
  const int64_t most = std::min(radix / 4, std::max(kThreadBytes / point_bytes, int64_t{16}));
  return radices_of(radix, std::max(most, prime_factors(radix)[0]));
}

// How the rows at one end of a transform are stored.
enum class Form { Complex, Real, HalfSpectrum };

struct Transform {
  DType real;
  int64_t rows, length, sign;
  Form input = Form::Complex, output = Form::Complex;

  int64_t point_bytes() const { return itemsize(complex_type(real)); }
  int64_t block_points() const { return kBlockBytes / point_bytes(); }
  Source source() const { return Source().type("Real", real).include("complex"); }

  void add_pass(Planner& planner, int64_t radix, int64_t done, Ref to, Ref from) const {
    const Form reads = done == 1 ? input : Form::Complex;
    const Form writes = done * radix == length ? output : Form::Complex;
    const int64_t all_joins = rows * (length / radix), bank_points = kBankBytes / point_bytes();
    const int64_t pitch = (radix + radix / bank_points) | 1;
    // Whole rows need no neighbours to move well, and smaller blocks share the GPU out better.
    const int64_t fitting =
        radix == length ? block_points() / 2 / radix : block_points() / power_of_two(radix);
    const int64_t joins = std::clamp<int64_t>(fitting, 1, all_joins);
    const Ints stages = stages_of(radix, point_bytes());
    const int64_t each =
        std::max(kFewestPerThread, *std::max_element(stages.begin(), stages.end()));
    const int64_t threads = 32 * divide_up(joins * radix, 32 * each);
    Source source = this->source();
    source.number("kRows", rows)
        .number("kLength", length)
        .line("constexpr int kSign = ", sign, ";");
    source.number("kRadix", radix).number("kDone", done).number("kJoins", joins);
    source.number("kPitch", pitch).number("kThreads", threads).number("kBankPoints", bank_points);
    source.type("From", reads == Form::Real ? real : complex_type(real));
    source.type("To", writes == Form::Real ? real : complex_type(real));
    source.number("kReadsHalf", reads == Form::HalfSpectrum);
    source.number("kWritesHalf", writes == Form::HalfSpectrum);
    std::string calls;
    int64_t joined = 1;
    for (int64_t stage : stages) {
      calls += text("stage<", stage, ", ", joined, ">(to, from, slots); ");
      joined *= stage;
    }
    source.line("#define STAGES ", calls).include("fft");
    planner.add_kernel(source, "fft_pass", Grid::of_blocks(divide_up(all_joins, joins), threads),
                       {to, from});
  }

  // In one pass among several, a block has four joins, so that it moves 32 bytes or more at a time.
  Ints radices() const {
    return length <= block_points() ? Ints{length} : radices_of(length, block_points() / 4);
  }

  // Passes go back and forth between `a` and `b`, from `a` on, and the last writes `out` if that is
  // given. Returns where it wrote.
  Ref add_passes(Planner& planner, Ref from, Ref a, Ref b, std::optional<Ref> out = {}) const {
    int64_t done = 1;
    for (int64_t radix : radices()) {
      const Ref to = done * radix == length ? out.value_or(a) : a;
      add_pass(planner, radix, done, to, from);
      from = to;
      std::swap(a, b);
      done *= radix;
    }
    return from;
  }

  // Bluestein's algorithm: a convolution with a chirp, at a length that is a power of two.
  void add_chirped(Planner& planner, Ref out, Ref x) const {
    const int64_t padded = power_of_two(2 * length - 1), size = (rows + 1) * padded;
    const Ref a = planner.workspace(size * point_bytes()),
              b = planner.workspace(size * point_bytes());
    const Source source = this->source().include("fft_chirp");
    const auto add_step = [&](const char* entry, int64_t threads, Ref to, Ref from) {
      planner.add_kernel(source, entry, Grid::covering(threads),
                         {to, from, Ref::number(rows), Ref::number(length), Ref::number(padded),
                          Ref::number(sign)});
    };
    add_step("chirp_rows", size, a, x);
    const Ref spectra = Transform{real, rows + 1, padded, -1}.add_passes(planner, a, b, a);
    planner.add_kernel(source, "filter_rows", Grid::covering(rows * padded),
                       {spectra, Ref::number(rows), Ref::number(padded)});
    const Ref other = spectra.offset == a.offset ? b : a;
    const Ref convolved =
        Transform{real, rows, padded, 1}.add_passes(planner, spectra, other, spectra);
    add_step("unchirp_rows", rows * length, out, convolved);
  }
};

void add_transform(const Job& job, int64_t sign, Form input, Form output) {
  const TensorType& signal = (output == Form::Real ? job.outputs[0] : job.inputs[0]).type;
  const Ref x = job.inputs[0].start, out = job.outputs[0].start;
  const int64_t length = signal.shape.back();
  if (length == 1) return job.planner.add_copy(out, x, signal.nbytes());
  const Transform transform{
      real_type(signal.dtype), signal.size() / length, length, sign, input, output};
  if (!has_small_factors(length)) return transform.add_chirped(job.planner, out, x);
  const size_t passes = transform.radices().size(),
               nbytes = signal.size() * transform.point_bytes();
  const Ref a = job.planner.workspace(passes > 1 ? nbytes : 0);
  transform.add_passes(job.planner, x, a, job.planner.workspace(passes > 2 ? nbytes : 0), out);
}

}  // namespace

bool has_small_factors(int64_t length) { return !prime_factors(length).empty(); }

void add_fft(const Job& job) {
  add_transform(job, job.node.attrs.flag("inverse") ? 1 : -1, Form::Complex, Form::Complex);
}

void add_rfft(const Job& job) { add_transform(job, -1, Form::Real, Form::HalfSpectrum); }
void add_irfft(const Job& job) { add_transform(job, 1, Form::HalfSpectrum, Form::Real); }

}  // namespace mg::cuda
