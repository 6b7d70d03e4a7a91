// Fourier transforms of any length: Stockham's algorithm where the length has only small prime
// factors, and Bluestein's convolution otherwise.
#include <cmath>
#include <numbers>

#include "cpu/copy.h"
#include "cpu/kernels/fft.h"
#include "cpu/kernels/kernels.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

// Short transforms run this many at a time, one in each lane, while they fit the cache.
constexpr int64_t kBatch = 16, kLongestBatched = 2048;

// Empty if a factor is too large. Fours come first, to fill the vectors soonest.
Ints radices_of(int64_t length) {
  Ints radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kMaxRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : Ints{};
}

// A length 2^a 3^b that is a little over `least`.
int64_t smooth_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t threes = 1; threes <= 27; threes *= 3) {
    int64_t length = threes;
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

double angle(int64_t numerator, int64_t denominator) {
  return 2 * std::numbers::pi * double(numerator % denominator) / double(denominator);
}

// Arrays hold `batch` transforms, with the elements of one `batch` apart.
class Stockham {
 public:
  Stockham(int64_t length, int64_t batch) {
    int64_t stride = batch;
    for (int64_t radix : radices_of(length)) {
      std::vector<float>& table = tables_.emplace_back();
      table.reserve(2 * (radix + length / radix * (radix - 1)));
      const auto add = [&](double turn) {
        table.push_back(std::cos(turn));
        table.push_back(std::sin(turn));
      };
      for (int64_t k = 0; k < radix; ++k) add(angle(k, radix));
      for (int64_t p = 0; p < length / radix; ++p) {
        for (int64_t k = 1; k < radix; ++k) add(-angle(p * k, length));
      }
      length /= radix;
      passes_.push_back({int(radix), length, stride, table.data() + 2 * radix, table.data()});
      stride *= radix;
    }
  }
  Stockham(const Stockham&) = delete;

  // The result is in `data`, which may have changed places with `spare`.
  void run(SplitComplex& data, SplitComplex& spare) const {
    for (const FftPass& pass : passes_) {
      MG_FOR_ACTIVE_ISA(fft_pass)(pass, data, spare);
      std::swap(data, spare);
    }
  }

 private:
  std::vector<std::vector<float>> tables_;
  std::vector<FftPass> passes_;
};

// Exchanging the parts before and after a transform makes it the inverse.
SplitComplex exchanged(SplitComplex z) { return {z.imag, z.real}; }

class Transform {
 public:
  Transform(int64_t length, int64_t batch)
      : length_(length),
        padded_(length == 1 || !radices_of(length).empty() ? length
                                                           : smooth_length(2 * length - 1)),
        batch_(batch),
        stockham_(padded_, batch) {
    if (padded_ != length) make_chirp();
  }

  // The floats in each array that run() works on. Odd cache lines apart, they do not collide.
  int64_t pitch() const { return (divide_up(padded_ * batch_, 16) | 1) * 16; }
  size_t table_bytes() const { return 8 * padded_ + 4 * tables_.size(); }

  void run(SplitComplex& data, SplitComplex& spare) const {
    if (padded_ == length_) return stockham_.run(data, spare);
    const auto multiply = MG_FOR_ACTIVE_ISA(multiply_complex);
    multiply(data, chirp_, length_ * batch_);
    for (float* part : {data.real, data.imag})
      std::fill(part + length_ * batch_, part + padded_ * batch_, 0.f);
    stockham_.run(data, spare);
    multiply(data, filter_, padded_ * batch_);
    data = exchanged(data);
    stockham_.run(data, spare);
    data = exchanged(data);
    multiply(data, chirp_, length_ * batch_);
  }

 private:
  void make_chirp() {
    const int64_t size = padded_ * batch_;
    tables_.resize(4 * size);
    chirp_ = {&tables_[0], &tables_[size]};
    filter_ = {&tables_[2 * size], &tables_[3 * size]};
    std::vector<float> work(4 * size);
    SplitComplex data = {&work[0], &work[size]}, spare = {&work[2 * size], &work[3 * size]};
    const auto set = [&](SplitComplex array, int64_t i, double real, double imag) {
      std::fill_n(array.real + i * batch_, batch_, float(real));
      std::fill_n(array.imag + i * batch_, batch_, float(imag));
    };
    for (int64_t i = 0; i < length_; ++i) {
      const double turn = angle(i * i, 2 * length_), c = std::cos(turn), s = std::sin(turn);
      set(chirp_, i, c, -s);
      for (int64_t at : {i, (padded_ - i) % padded_}) set(data, at, c / padded_, s / padded_);
    }
    stockham_.run(data, spare);
    std::copy_n(data.real, size, filter_.real);
    std::copy_n(data.imag, size, filter_.imag);
  }

  const int64_t length_, padded_, batch_;
  const Stockham stockham_;
  std::vector<float> tables_;
  SplitComplex chirp_ = {}, filter_ = {};
};

class FftKernel final : public Kernel {
 public:
  FftKernel(int64_t lines, int64_t length, bool inverse)
      : lines_(lines),
        length_(length),
        batch_(lines >= kBatch / 2 && length <= kLongestBatched ? kBatch : 1),
        inverse_(inverse),
        transform_(std::static_pointer_cast<Transform>(
            shared_object(text("cpu fft ", length, " ", batch_),
                          [&] { return std::make_shared<Transform>(length, batch_); }))),
        shares_(divide_up(lines, batch_), 8 * transform_->pitch(), 16 * transform_->pitch()) {
    scratch_bytes = shares_.scratch_bytes();
    resident_bytes = transform_->table_bytes();
  }

  void run(Inputs in, Outputs out, std::byte* scratch) const override {
    shares_.run(scratch, [&](int64_t group, std::byte* own) {
      const int64_t first = group * batch_, lines = std::min(batch_, lines_ - first);
      const int64_t pitch = transform_->pitch(), offset = 8 * first * length_;
      float* floats = as<float>(own);
      SplitComplex data = {floats, floats + pitch},
                   spare = {floats + 2 * pitch, floats + 3 * pitch};
      if (lines < batch_) std::fill_n(floats, 2 * pitch, 0.f);
      move(const_cast<std::byte*>(in[0]) + offset, data, spare, lines, true);
      transform_->run(data, spare);
      move(out[0] + offset, data, spare, lines, false);
    });
  }

 private:
  // Between lines of complex64 and the split form, whose two parts act as two rows of a plane.
  void move(std::byte* lines_data, SplitComplex split, SplitComplex spare, int64_t lines,
            bool inward) const {
    if (inverse_) split = exchanged(split);
    const auto copy = [&](Plane outside, Plane inside, int64_t rows, int64_t columns) {
      MG_FOR_ACTIVE_ISA(copy_plane)(inward ? inside : outside, inward ? outside : inside, rows,
                                    columns, 4);
    };
    const auto real = reinterpret_cast<std::byte*>(split.real);
    const int64_t gap = 4 * (split.imag - split.real);
    if (batch_ == 1) return copy({lines_data, 4, 8}, {real, gap, 4}, 2, length_);
    // Whole lines transpose by shuffles, into rows that are real and imaginary in turn.
    const auto turned = reinterpret_cast<std::byte*>(std::min(spare.real, spare.imag));
    const int64_t row = 4 * batch_;
    const auto turn = [&] {
      copy({lines_data, 8 * length_, 4}, {turned, 4, row}, lines, 2 * length_);
    };
    if (inward) turn();
    for (int part = 0; part < 2; ++part)
      copy({turned + part * row, 2 * row, 4}, {real + gap * part, row, 4}, length_, lines);
    if (!inward) turn();
  }

  const int64_t lines_, length_, batch_;
  const bool inverse_;
  const std::shared_ptr<const Transform> transform_;
  const LineShares shares_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_fft(const KernelRequest& request) {
  const TensorType& type = request.input_type(0);
  return std::make_unique<FftKernel>(type.size() / type.shape.back(), type.shape.back(),
                                     request.node.attrs.flag("inverse"));
}

}  // namespace mg::cpu
