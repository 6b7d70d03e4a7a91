// The strides of a batch of matrices, one for each head.
template <u32 kBatchStep, u32 kHeadStep, u32 kRowStep, u32 kStep>
struct Layout {
  static constexpr u32 step = kStep;
  static u32 offset(u32 batch, u32 head, u32 row) {
    return batch * kBatchStep + head * kHeadStep + row * kRowStep;
  }
};
