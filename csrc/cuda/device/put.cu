// The numbers are those of a PutLayout, in words of the type T.
KERNEL put(const u32* indices, const T* updates, T* x, T* saved, u64 outer, u64 length, u64 count,
           u64 inner, u64 saved_rows) {
  const u32 at = thread_index(), row = at / u32(inner), column = at % u32(inner);
  const u32 matrix = row / u32(count), place = row % u32(count);
  await_inputs();
  if (matrix >= outer) return;
  const u32 index = indices[place];
  const T update = updates[at];
  if (kSaves && matrix == 0 && column == 0) reinterpret_cast<u32*>(saved)[place] = index;
  if (index >= length) return;
  T& target = x[(matrix * length + index) * inner + column];
  if (kSaves) saved[saved_rows + at] = target;
  if (kWrites) target = update;
}
