// Variances of float32. Other types, short lines, and several axes that a plan may
// reorder are left to loops, which take more passes.
#include "cpu/kernels/normalization.h"

#include <cmath>
#include <numeric>

#include "cpu/kernels/normalization_lines.h"

namespace mg::cpu {
namespace {

constexpr int64_t kShortestLine = 16;

AroundAxis reduced_lines(const Node& node, const TensorType& input) {
  const Ints& axes = node.attrs.ints("axes");
  return axes.size() == 1 ? AroundAxis(input.shape, axes[0]) : AroundAxis({input.size()}, 0);
}

bool has_channels_last(const Shape& shape, const Ints& strides) {
  int64_t expected = shape[1];
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != (axis == 1 ? 1 : expected)) return false;
    if (axis != 1) expected *= shape[axis];
  }
  return true;
}

}  // namespace

bool supports_variance(const Node& node, const std::vector<TensorType>& inputs) {
  const size_t axes = node.attrs.ints("axes").size();
  if (inputs[0].dtype != DType::Float32 || (axes != 1 && axes != inputs[0].rank())) return false;
  const AroundAxis shape = reduced_lines(node, inputs[0]);
  return shape.length >= kShortestLine && (shape.inner == 1 || shape.inner >= kNarrowestBlock);
}

std::unique_ptr<Kernel> prepare_variance(const KernelRequest& request) {
  const LinePieces pieces(reduced_lines(request.node, request.input_type(0)));
  const int64_t lines = request.node.outputs[0].size();
  const double ddof = request.node.attrs.real("ddof");
  const double share = 1 / std::max(double(request.input_type(0).size() / lines) - ddof, 0.0);
  const bool takes_root = request.node.is("std");
  const auto run = [=](Inputs in, Outputs out, std::byte* scratch) {
    pieces.measure(as<float>(in[0]), as<Moments>(scratch));
    parallel_ranges(lines, 8 * pieces.count() / lines, [&](int64_t line, int64_t end, int) {
      for (; line < end; ++line) {
        Sample sample;
        pieces.add_line(as<Moments>(scratch), line, sample);
        const double variance = sample.all.sum_of_squares * share;
        as<float>(out[0])[line] = float(takes_root ? std::sqrt(variance) : variance);
      }
    });
  };
  return make_kernel(run, pieces.count() * sizeof(Moments));
}

bool supports_channel_moments(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32;
}

bool channel_moments_read_strided(const Graph& graph, const Node& node, size_t,
                                  const Access& access) {
  return has_channels_last(graph.type(node.inputs[0]).shape, access.strides);
}

// The lines come in `rounds`, in each of which every channel has `run` neighbouring ones.
std::unique_ptr<Kernel> prepare_channel_moments(const KernelRequest& request) {
  const Shape& shape = request.input_type(0).shape;
  const auto [batch, channels, pixels] = AroundAxis(shape, 1);
  int64_t rounds = batch, run = 1;
  AroundAxis lines({batch * channels, pixels}, 1);
  if (has_channels_last(shape, request.inputs[0].strides)) {
    // Several pixels count as one, where that fills the vectors.
    rounds = std::gcd(batch * pixels, kNarrowestBlock / std::gcd(kNarrowestBlock, channels));
    lines = AroundAxis({batch * pixels / rounds, rounds * channels}, 0);
  } else if (pixels < batch) {
    rounds = 1, run = pixels;
    lines = AroundAxis({batch, channels * pixels}, 0);
  }
  const LinePieces pieces(lines);
  const int64_t count = channels;
  const auto measure = [=](Inputs in, Outputs out, std::byte* scratch) {
    pieces.measure(as<float>(in[0]), as<Moments>(scratch));
    parallel_ranges(count, 8 * pieces.count() / count, [&](int64_t channel, int64_t end, int) {
      for (; channel < end; ++channel) {
        Sample sample;
        for (int64_t i = 0; i < rounds * run; ++i) {
          pieces.add_line(as<Moments>(scratch), (i / run * count + channel) * run + i % run,
                          sample);
        }
        as<float>(out[0])[channel] = float(sample.all.mean);
        as<float>(out[1])[channel] = float(std::sqrt(sample.all.sum_of_squares / sample.count));
      }
    });
  };
  return make_kernel(measure, pieces.count() * sizeof(Moments));
}

}  // namespace mg::cpu
