#include <algorithm>

#include "cuda/ops/convolutions_cudnn.h"
#include "cuda/ops/convolutions_own.h"
#include "loops/loop_space.h"

namespace mg::cuda {
namespace {

Convolution convolution_of(const Job& job, Unknown unknown) {
  const Operand &first = job.inputs[0], &second = job.inputs[1], &out = job.outputs[0];
  const Operand& x = unknown == Unknown::X ? out : first;
  const Operand& w = unknown == Unknown::W ? out : second;
  const Operand& y = unknown == Unknown::Y ? out : unknown == Unknown::X ? first : second;
  return {unknown,
          out.type.dtype,
          Window(job.node.attrs, x.type.shape, y.type.shape, spatial_extents(w.type.shape)),
          {x.start, x.type.shape},
          {w.start, w.type.shape},
          {y.start, y.type.shape}};
}

void add_direct(const Job& job, const Convolution& convolution) {
  constexpr const char* kEntries[] = {"convolve", "input_gradient", "weight_gradient"};
  const int64_t groups = job.node.attrs.integer("groups");
  Source source = convolution.window.source();
  source.type("T", convolution.dtype).number("kGroups", groups);
  source.number("kIn", convolution.w.shape.back()).number("kOut", convolution.w.shape[0] / groups);
  job.planner.add_kernel(source.include("convolutions_direct"),
                         kEntries[static_cast<int>(convolution.unknown)],
                         Grid::covering(job.outputs[0].type.size()),
                         {job.outputs[0].start, job.inputs[0].start, job.inputs[1].start});
}

// Whether padding both sides by `before`, as cuDNN does, gives as many windows.
bool pads_evenly(const Window& window) {
  for (size_t d = 0; d < window.inputs.size(); ++d) {
    const int64_t room =
        window.inputs[d] + 2 * window.before[d] - (window.taps[d] - 1) * window.dilation[d] - 1;
    if (room < 0 || room / window.stride[d] + 1 != window.outputs[d]) return false;
  }
  return true;
}

// Moves the convolution onto a padded copy of x, and returns where x lies in that.
Strided pad_image(const Job& job, Convolution& convolution) {
  Shape& shape = convolution.x.shape;
  Ints& before = convolution.window.before;
  const Ints& after = job.node.attrs.ints("after");
  for (size_t d = 0; d < before.size(); ++d) shape[d + 1] += before[d] + after[d];
  const TensorType padded{convolution.dtype, shape};
  check_limits("conv: the padded input", padded);
  convolution.x.start = job.planner.workspace(padded.nbytes());
  Strided inside{convolution.x.start, contiguous_strides(shape)};
  for (size_t d = 0; d < before.size(); ++d) {
    inside.start = inside.start + before[d] * inside.strides[d + 1] * itemsize(padded.dtype);
    before[d] = 0;
  }
  if (convolution.unknown != Unknown::X) {
    job.planner.add_clear(convolution.x.start, padded.nbytes());
    add_strided_copy(job.planner, job.inputs[0].type, inside, job.inputs[0]);
  }
  return inside;
}

Job with_contiguous_image(Job job) {
  Operand& x = job.inputs[0];
  if (!View{x.type.shape, 0, x.strides}.is_contiguous()) x = contiguous_copy(job.planner, x);
  return job;
}

bool add_fused(const Job& job, Convolution convolution) {
  convolution.finish = finish_of(job);
  // cuDNN's fused engines compute in float32.
  return convolution.finish.bias && !is_double(convolution.dtype) &&
         add_cudnn_convolution(job.planner, convolution);
}

void add_by_cudnn(const Job& job, const Convolution& given) {
  Convolution even = given;
  std::optional<Strided> inside;
  if (!pads_evenly(given.window)) inside = pad_image(job, even);
  if (given.unknown == Unknown::Y && add_fused(job, even)) return;
  if (!add_cudnn_convolution(job.planner, even)) {
    add_direct(job, given);
  } else if (inside && given.unknown == Unknown::X) {
    add_strided_copy(job.planner, job.outputs[0].type, job.outputs[0], *inside);
  }
  if (given.unknown == Unknown::Y) add_epilogue(job);
}

}  // namespace

bool conv_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides) {
  if (input != 0 || *std::min_element(strides.begin(), strides.end()) < 0) return false;
  return is_thin_conv(node, type) || pixel_pitch(type.shape, strides);
}

void add_conv(const Job& strided) {
  const Window window = convolution_of(strided, Unknown::Y).window;
  if (add_thin_conv(strided, window) || add_depthwise_conv(strided, window, false) ||
      add_tiled_conv(strided, window)) {
    return;
  }
  const Job job = with_contiguous_image(strided);
  if (!add_unfolded_conv(job, window)) add_by_cudnn(job, convolution_of(job, Unknown::Y));
}

void add_conv_input_gradient(const Job& job) {
  const Convolution given = convolution_of(job, Unknown::X);
  if (!add_depthwise_conv(job, given.window, true)) add_by_cudnn(job, given);
}

void add_conv_weight_gradient(const Job& job) {
  const Convolution given = convolution_of(job, Unknown::W);
  if (add_depthwise_weight_gradient(job, given.window)) return;
  if (!add_unfolded_weight_gradient(job, given.window)) add_by_cudnn(job, given);
}

}  // namespace mg::cuda
