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

// Short transforms run a cache line of them at a time, one in each lane, while they fit the cache.
constexpr int64_t kBatchBytes = 64, kLongestBatched = 2048;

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

struct Root {
  double cos, sin;
};

// Of 2 pi numerator / denominator. Quarter turns are taken off exactly, since a large angle would
// lose bits as it is rounded.
Root root_of_unity(int64_t numerator, int64_t denominator) {
  const int64_t quarters = 4 * (numerator % denominator),
                turns = (quarters + denominator / 2) / denominator;
  const double rest =
      std::numbers::pi / 2 * double(quarters - turns * denominator) / double(denominator);
  Root root{std::cos(rest), std::sin(rest)};
  for (int64_t i = 0; i < turns; ++i) root = {0 - root.sin, root.cos};
  return root;
}

// Arrays hold `batch` transforms, with the elements of one `batch` apart.
template <class T>
class Stockham {
 public:
  Stockham(int64_t length, int64_t batch) {
    int64_t stride = batch;
    for (int64_t radix : radices_of(length)) {
      std::vector<T>& table = tables_.emplace_back();
      table.reserve(2 * (radix + length / radix * (radix - 1)));
      const auto add = [&](Root root, int sign) {
        table.push_back(root.cos);
        table.push_back(sign * root.sin);
      };
      for (int64_t k = 0; k < radix; ++k) add(root_of_unity(k, radix), 1);
      for (int64_t p = 0; p < length / radix; ++p) {
        for (int64_t k = 1; k < radix; ++k) add(root_of_unity(p * k, length), -1);
      }
      length /= radix;
      passes_.push_back({int(radix), length, stride, table.data() + 2 * radix, table.data()});
      stride *= radix;
    }
  }
  Stockham(const Stockham&) = delete;

  // The result is in `data`, which may have changed places with `spare`.
  void run(SplitComplex<T>& data, SplitComplex<T>& spare) const {
    for (const FftPass<T>& pass : passes_) {
      MG_FOR_ACTIVE_ISA(fft_pass<T>)(pass, data, spare);
      std::swap(data, spare);
    }
  }

 private:
  std::vector<std::vector<T>> tables_;
  std::vector<FftPass<T>> passes_;
};

// Exchanging the parts before and after a transform makes it the inverse.
template <class T>
SplitComplex<T> exchanged(SplitComplex<T> z) {
  return {z.imag, z.real};
}

template <class T>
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

  // The numbers in each array that run() works on. Odd cache lines apart, they do not collide.
  int64_t pitch() const { return (divide_up(padded_ * batch_, 16) | 1) * 16; }
  size_t table_bytes() const { return sizeof(T) * (2 * padded_ + tables_.size()); }

  void run(SplitComplex<T>& data, SplitComplex<T>& spare) const {
    if (padded_ == length_) return stockham_.run(data, spare);
    const auto multiply = MG_FOR_ACTIVE_ISA(multiply_complex<T>);
    multiply(data, chirp_, length_ * batch_);
    for (T* part : {data.real, data.imag})
      std::fill(part + length_ * batch_, part + padded_ * batch_, T{0});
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
    std::vector<T> work(4 * size);
    SplitComplex<T> data = {&work[0], &work[size]}, spare = {&work[2 * size], &work[3 * size]};
    const auto set = [&](SplitComplex<T> array, int64_t i, double real, double imag) {
      std::fill_n(array.real + i * batch_, batch_, T(real));
      std::fill_n(array.imag + i * batch_, batch_, T(imag));
    };
    for (int64_t i = 0; i < length_; ++i) {
      const auto [c, s] = root_of_unity(i * i, 2 * length_);
      set(chirp_, i, c, -s);
      for (int64_t at : {i, (padded_ - i) % padded_}) set(data, at, c / padded_, s / padded_);
    }
    stockham_.run(data, spare);
    std::copy_n(data.real, size, filter_.real);
    std::copy_n(data.imag, size, filter_.imag);
  }

  const int64_t length_, padded_, batch_;
  const Stockham<T> stockham_;
  std::vector<T> tables_;
  SplitComplex<T> chirp_ = {}, filter_ = {};
};

// A real transform is forward, and keeps only the first half of its frequencies.
enum class FftKind { Forward, Inverse, Real };

template <class T>
class FftKernel final : public Kernel {
 public:
  FftKernel(int64_t lines, int64_t length, FftKind kind)
      : lines_(lines),
        length_(length),
        batch_(lines >= kBatch / 2 && length <= kLongestBatched ? kBatch : 1),
        kind_(kind),
        transform_(std::static_pointer_cast<Transform<T>>(
            shared_object(text("cpu fft ", kSize, " ", length, " ", batch_),
                          [&] { return std::make_shared<Transform<T>>(length, batch_); }))),
        shares_(divide_up(lines, batch_), 8 * transform_->pitch(),
                4 * kSize * transform_->pitch()) {
    scratch_bytes = shares_.scratch_bytes();
    resident_bytes = transform_->table_bytes();
  }

  void run(Inputs in, Outputs out, std::byte* scratch) const override {
    shares_.run(scratch, [&](int64_t group, std::byte* own) {
      const int64_t first = group * batch_, lines = std::min(batch_, lines_ - first);
      const int64_t pitch = transform_->pitch();
      const int64_t kept = kind_ == FftKind::Real ? length_ / 2 + 1 : length_;
      std::byte* const source = const_cast<std::byte*>(in[0]);
      T* arrays = as<T>(own);
      SplitComplex<T> data = {arrays, arrays + pitch},
                      spare = {arrays + 2 * pitch, arrays + 3 * pitch};
      if (lines < batch_) std::fill_n(arrays, 2 * pitch, T{0});
      if (kind_ == FftKind::Real) {
        MG_FOR_ACTIVE_ISA(copy_plane)({own, kSize, kSize * batch_},
                                      {source + kSize * first * length_, kSize * length_, kSize},
                                      lines, length_, kSize);
        std::fill_n(data.imag, length_ * batch_, T{0});
      } else {
        move(source + 2 * kSize * first * length_, data, spare, lines, length_, true);
      }
      transform_->run(data, spare);
      move(out[0] + 2 * kSize * first * kept, data, spare, lines, kept, false);
    });
  }

 private:
  static constexpr int64_t kSize = sizeof(T), kBatch = kBatchBytes / kSize;

  // Between lines of complex numbers and the split form, whose two parts act as two rows of a
  // plane.
  void move(std::byte* lines_data, SplitComplex<T> split, SplitComplex<T> spare, int64_t lines,
            int64_t length, bool inward) const {
    if (kind_ == FftKind::Inverse) split = exchanged(split);
    const auto copy = [&](Plane outside, Plane inside, int64_t rows, int64_t columns) {
      MG_FOR_ACTIVE_ISA(copy_plane)(inward ? inside : outside, inward ? outside : inside, rows,
                                    columns, kSize);
    };
    const auto real = reinterpret_cast<std::byte*>(split.real);
    const int64_t gap = kSize * (split.imag - split.real);
    if (batch_ == 1) return copy({lines_data, kSize, 2 * kSize}, {real, gap, kSize}, 2, length);
    // Whole lines transpose by shuffles, into rows that are real and imaginary in turn.
    const auto turned = reinterpret_cast<std::byte*>(std::min(spare.real, spare.imag));
    const int64_t row = kSize * batch_;
    const auto turn = [&] {
      copy({lines_data, 2 * kSize * length, kSize}, {turned, kSize, row}, lines, 2 * length);
    };
    if (inward) turn();
    for (int part = 0; part < 2; ++part)
      copy({turned + part * row, 2 * row, kSize}, {real + gap * part, row, kSize}, length, lines);
    if (!inward) turn();
  }

  const int64_t lines_, length_, batch_;
  const FftKind kind_;
  const std::shared_ptr<const Transform<T>> transform_;
  const LineShares shares_;
};

std::unique_ptr<Kernel> transform_lines(const TensorType& type, FftKind kind) {
  return with_float(real_type(type.dtype), [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<FftKernel<T>>(type.size() / type.shape.back(), type.shape.back(), kind);
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare_fft(const KernelRequest& request) {
  return transform_lines(request.input_type(0),
                         request.node.attrs.flag("inverse") ? FftKind::Inverse : FftKind::Forward);
}

std::unique_ptr<Kernel> prepare_rfft(const KernelRequest& request) {
  return transform_lines(request.input_type(0), FftKind::Real);
}

}  // namespace mg::cpu
