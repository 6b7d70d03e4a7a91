#include "cuda/loops/loop_writer.h"

#include <algorithm>
#include <numeric>

#include "cuda/op_table.h"

namespace mg::cuda {

using Kind = Instruction::Kind;

std::vector<Bundle> bundles_of(const Loop& loop) {
  std::vector<Bundle> bundles;
  for (int id = 0; id < static_cast<int>(loop.code.size()); ++id) {
    if (loop.code[id].kind != Kind::Store) continue;
    const Access& access = loop.code[id].access;
    const Access* before = bundles.empty() ? nullptr : &loop.code[bundles.back().back()].access;
    if (before && !loop.code[id].per_row && before->value == access.value &&
        before->strides == access.strides && before->offset + 1 == access.offset) {
      bundles.back().push_back(id);
    } else {
      bundles.push_back({id});
    }
  }
  return bundles;
}

LoopWriter::LoopWriter(const Loop& loop, Share share)
    : loop_(loop),
      share_(share),
      first_inner_(loop.row_axis < loop.shape.size() ? loop.row_axis : 0),
      is_defined_(loop.code.size()) {
  source.include("elementwise");
  if (loop.row_axis < loop.shape.size()) source.include("reduction");
  std::vector<const Op*> written;
  for (const Instruction& instruction : loop.code) {
    const Op* op = instruction.op;
    if (instruction.kind != Kind::Apply || std::count(written.begin(), written.end(), op)) continue;
    source.line("FORMULA(", op->name, ", ", kernel_of(*op).formula, ")");
    written.push_back(op);
  }
  source.line("constexpr int U = ", share.items, ", V = ", share.width, ";");
}

std::string LoopWriter::declare_pointers() {
  std::string parameters;
  for (const Instruction& instruction : loop_.code) {
    const Value value = instruction.access.value;
    if (instruction.kind == Kind::Literal && value.node == kLiteralArgument) {
      parameters += text(pointers_.empty() ? "" : ", ", "u64 p", pointers_.size());
      pointers_.push_back(value);
    }
    if (instruction.kind != Kind::Load && instruction.kind != Kind::Store) continue;
    if (std::find(pointers_.begin(), pointers_.end(), value) != pointers_.end()) continue;
    parameters +=
        text(pointers_.empty() ? "" : ", ", instruction.kind == Kind::Load ? "const " : "",
             device_type(instruction.dtype), "* p", pointers_.size());
    pointers_.push_back(value);
  }
  return parameters;
}

void LoopWriter::begin_kernel(std::string_view name, int64_t threads,
                              std::string_view more_parameters) {
  source.line("KERNEL __launch_bounds__(", threads, ") ", name, "(", declare_pointers(),
              more_parameters, ") {");
  source.line("await_inputs();");
}

void LoopWriter::declare_outer(std::string_view index) {
  int64_t stride = 1;
  for (size_t d = first_inner_; d-- > 0; stride *= loop_.shape[d]) {
    source.line("const int c", d, " = ", index, " / ", stride, "u",
                d > 0 ? text(" % ", loop_.shape[d], "u") : "", ";");
  }
}

// An item past the end repeats the last one, so that loads need no guard.
void LoopWriter::declare_items(std::string_view first, int64_t step, bool may_overrun,
                               std::string runs) {
  const Shape inner(loop_.shape.begin() + first_inner_, loop_.shape.end());
  if (runs.empty()) runs = text(element_count(inner) / share_.width, "u");
  for (size_t d = first_inner_; d < loop_.shape.size(); ++d) source.line("int c", d, "[U];");
  source.line("bool ok[U]; u32 at[U];");
  source.line("EACH(u, U) {").line("u32 run = ", first, " + u * ", step, "u;");
  source.line("ok[u] = ", may_overrun ? text("run < ", runs) : "true", ";");
  source.line("if (!ok[u]) run = ", runs, " - 1;").line("at[u] = run * V;");
  for (size_t d = loop_.shape.size(); d-- > first_inner_;) {
    const int64_t width = d + 1 == loop_.shape.size() ? share_.width : 1;
    const int64_t extent = loop_.shape[d] / width;
    source.line("c", d, "[u] = run", d > first_inner_ ? text(" % ", extent, "u") : "", " * ", width,
                ";");
    if (d == first_inner_) break;
    source.line("run /= ", extent, "u;");
    if (d + 1 == loop_.shape.size() && step > 0 && step % extent == 0)
      source.line("c", d, "[u] = c", d, "[0];");
  }
  source.line("}");
}

bool LoopWriter::is_array(int id) const {
  return !loop_.code[id].per_row && loop_.code[id].kind != Kind::Literal;
}

std::string LoopWriter::operand(int id) const { return text("r", id, is_array(id) ? "[e]" : ""); }

std::string LoopWriter::pointer(const Access& access) const {
  return text("p", std::find(pointers_.begin(), pointers_.end(), access.value) - pointers_.begin());
}

std::string LoopWriter::offset(const Access& access, std::string_view inner) const {
  std::string sum = text(access.offset);
  for (size_t d = 0; d < access.strides.size(); ++d) {
    if (access.strides[d] == 0) continue;
    sum += d < first_inner_ ? text(" + c", d) : text(" + ", inner, d, "[u]");
    sum += text(" * ", access.strides[d]);
  }
  return text("(", sum, ")");
}

int64_t LoopWriter::last_stride(const Access& access) const {
  return access.strides.empty() ? 0 : access.strides.back();
}

int64_t LoopWriter::word_bytes(const Instruction& instruction, int64_t count) const {
  const Access& access = instruction.access;
  int64_t elements = std::gcd(count, access.offset);
  for (size_t d = 0; d < access.strides.size(); ++d) {
    const int64_t width = d + 1 == access.strides.size() ? share_.width : 1;
    elements = std::gcd(elements, access.strides[d] * width);
  }
  return std::gcd<int64_t>(elements * itemsize(instruction.dtype), kVectorBytes);
}

std::string LoopWriter::expression(const Instruction& instruction) const {
  const std::string_view type = device_type(instruction.dtype);
  const std::vector<int>& arguments = instruction.arguments;
  if (instruction.kind == Kind::Literal) {
    const bool is_argument = instruction.access.value.node == kLiteralArgument;
    return text("bit_cast<", type, ">(u", 8 * itemsize(instruction.dtype), "(",
                is_argument ? pointer(instruction.access) : text(instruction.bits, "ull"), "))");
  }
  if (instruction.kind == Kind::Index) return text(type, offset(instruction.access));
  if (instruction.kind == Kind::Load) {
    return text(pointer(instruction.access), "[", offset(instruction.access), "]");
  }
  std::string list;
  for (int id : arguments) list += text(list.empty() ? "" : ", ", operand(id));
  return text("op_", instruction.op->name, "<", type, ">(", list, ")");
}

void LoopWriter::write_load(int id) {
  const Instruction& load = loop_.code[id];
  const int64_t stride = last_stride(load.access);
  const std::string first = offset(load.access);
  if (load.kind == Kind::Load && stride == 1 && share_.width > 1) {
    source.line("EACH(u, U) load<V, ", word_bytes(load, share_.width), ">(r", id, " + u * V, ",
                pointer(load.access), " + ", first, ");");
    return;
  }
  const std::string at = text(first, " + v * ", stride);
  source.line("EACH(u, U) EACH(v, V) r", id, "[u * V + v] = ",
              load.kind == Kind::Load ? text(pointer(load.access), "[", at, "]") : at, ";");
}

// The recursion is no deeper than the loop is long.
void LoopWriter::define(int id) {
  if (is_defined_[id]) return;
  is_defined_[id] = true;
  const Instruction& instruction = loop_.code[id];
  for (int argument : instruction.arguments) define(argument);
  const std::string_view type = device_type(instruction.dtype);
  if (!is_array(id)) {
    source.line("const ", type, " r", id, " = ", expression(instruction), ";");
    return;
  }
  source.line(type, " r", id, "[U * V];");
  if (instruction.kind != Kind::Apply) return write_load(id);
  source.line("EACH(e, U * V) r", id, "[e] = ", expression(instruction), ";");
}

void LoopWriter::forget_arrays() {
  for (size_t id = 0; id < is_defined_.size(); ++id) {
    if (is_array(static_cast<int>(id))) is_defined_[id] = false;
  }
}

void LoopWriter::write_stores(const Bundle& bundle) {
  for (int id : bundle) define(loop_.code[id].arguments[0]);
  const Instruction& first = loop_.code[bundle[0]];
  const std::string to = pointer(first.access), at = offset(first.access);
  if (first.per_row) {
    source.line("if (live && lane == 0) ", to, "[", at, "] = ", operand(first.arguments[0]), ";");
    return;
  }
  const int64_t parts = static_cast<int64_t>(bundle.size()), stride = last_stride(first.access);
  source.line("EACH(u, U) if (live && ok[u]) {");
  source.line(device_type(first.dtype), " out[V * ", parts, "];");
  source.line("EACH(v, V) {").line("const int e = u * V + v;");
  for (int64_t k = 0; k < parts; ++k) {
    source.line("out[v * ", parts, " + ", k, "] = ", operand(loop_.code[bundle[k]].arguments[0]),
                ";");
  }
  source.line("}");
  if (share_.width == 1 || stride == parts) {
    const int64_t count = share_.width * parts;
    source.line("store<", count, ", ", word_bytes(first, count), ">(", to, " + ", at, ", out);");
  } else {
    source.line("EACH(v, V) EACH(k, ", parts, ") ", to, "[", at, " + v * ", stride,
                " + k] = out[v * ", parts, " + k];");
  }
  source.line("}");
}

}  // namespace mg::cuda
