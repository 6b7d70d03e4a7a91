"""Each workaround in csrc/metal/: how to take it out, and the test that must then fail.

scripts/test-workarounds builds a copy with every patch in, and switches them on one at a time.
"""

import re
from pathlib import Path
from typing import NamedTuple

VARIABLE = "WORKAROUND_TAKEN_OUT"
_PRELUDE = f"""#include <cstdlib>
#include <cstring>
#ifndef is_taken_out
#define is_taken_out(name) (getenv("{VARIABLE}") && !strcmp(getenv("{VARIABLE}"), name))
#endif
"""


class Workaround(NamedTuple):
    name: str
    file: str
    # It occurs once in the file, spacing aside. $...$ marks the part meant, if that is not all.
    code: str
    # Put on either side of that part. OUT is true while the workaround is taken out.
    before: str
    after: str
    # A file of tests, then "::" and a pattern that is searched for in their names.
    test: str
    macos: str
    # A pattern of the names in `mpsgraph check` that must then be a finding, or "" for none.
    check: str


WORKAROUNDS: list[Workaround] = []


class File:
    def __init__(self, path: str) -> None:
        self.path = path

    def _add(self, name: str, code: str, before: str, after: str, test: str, macos: str) -> None:
        is_a_report = test.startswith(TRAP)
        check = f"report/{test.removeprefix(TRAP)}*" if is_a_report else CHECKS.get(name, "")
        WORKAROUNDS.append(Workaround(name, self.path, code, before, after, test, macos, check))

    def swap(self, name: str, expression: str, naive: str, test: str, macos: str = "") -> None:
        self._add(name, expression, f"(OUT ? ({naive}) : (", "))", test, macos)

    def skip(self, name: str, statement: str, test: str, macos: str = "") -> None:
        self._add(name, statement, "{ if (!OUT) ", " }", test, macos)

    def cut(self, name: str, statement: str, naive: str, test: str, macos: str = "") -> None:
        """Runs `naive` ahead of the statement."""
        self._add(name, statement, f"if (OUT) {{ {naive} }} ", "", test, macos)


def _place(text: str, item: Workaround) -> tuple[int, int]:
    parts = item.code.split("$") if "$" in item.code else ["", item.code, ""]
    ahead, meant, behind = (r"\s*".join(map(re.escape, part.split())) for part in parts)
    found = list(re.finditer(rf"{ahead}\s*({meant})\s*{behind}", text))
    if len(found) != 1:
        raise LookupError(f"{__file__}: {item.file} has {len(found)} of {item.code!r}, not one")
    return found[0].span(1)


def patched_sources(root: Path) -> dict[str, str]:
    """The text of each file that has workarounds, by its path from the root."""
    sources = {}
    for file in {item.file for item in WORKAROUNDS}:
        text = (root / "csrc" / "metal" / file).read_text()
        insertions = []
        for order, item in enumerate(item for item in WORKAROUNDS if item.file == file):
            start, end = _place(text, item)
            before = item.before.replace("OUT", f'is_taken_out("{item.name}")')
            # Where two start together, statements go outside expressions.
            insertions += [
                (start, bool(item.after), order, before),
                (end, False, -order, item.after),
            ]
        for position, _, _, code in sorted(insertions, reverse=True):
            text = text[:position] + code + text[position:]
        sources[f"csrc/metal/{file}"] = _PRELUDE + text
    return sources


CASE = "ops/test_cases.py::"
TRAP = CASE + "trap-"
BACKEND = "apple/test_metal_backend.py::"
RULES = "apple/test_metal_rules.py::"
WORK = "apple/test_metal_work.py::"
EXPORT = "io/test_metal_export.py::"
SPATIAL = "layouts/test_spatial.py::"
FROM_15 = "if ($@available(macOS 15.0, *)$) {"

# A case named trap-X is also the check report/X. These workarounds have another check.
CHECKS = {"B124 fused": "memory/attention", "B124 by hand": "memory/attention_by_hand"}

# fmt: off
f = File("objc.h")
f.cut("B1 handler", "fail_with(exception);", "throw std::exception();", RULES + "b1_b2")
f.cut("B83 pool", "std::exception_ptr failure;", "return body();", RULES + "b83")

f = File("device.mm")
f.swap("B101 default device", "MTLCreateSystemDefaultDevice()", "nil", BACKEND + "b101")
f.swap("B101 device list", "MTLCopyAllDevices()", "nil", BACKEND + "b101")
f.swap("B105 staging", "nbytes == 0 || from.memory->host", "true", RULES + "b105")

f = File("memory.mm")
f.swap("B12 length", "nbytes > buffer.length", "false", BACKEND + "b12")
f.swap("B91 whole pages", "round_up(nbytes, kPageBytes)", "nbytes", BACKEND + "b91")
f.cut("B94 nil buffer", 'fail(ErrorKind::Memory, "Metal could not allocate ",', "return nil;",
      BACKEND + "failed_allocation")
f.skip("B95 storage mode", "descriptor.storageMode = buffer.storageMode;", SPATIAL + "are_aligned")

f = File("commands.mm")
f.skip("B77 swapped buffer", "$watch();$ // encoding", RULES + "b77")
f.swap("B78 second commit", "commands.status >= MTLCommandBufferStatusCommitted", "false",
       RULES + "refused_b78")
f.skip("B79 status", "outcome->record_fault(finished.error);", RULES + "b79")
f.skip("B79 graph error", "$outcome->record_fault(error);$ // the only word",
       BACKEND + "b77_b79")
f.swap("B73 own results", "resultsArray:$results$", "nil", RULES + "b73")
f.swap("blit alignment", "(to.offset | from.offset | nbytes) % kBlitAlignment == 0", "true",
       RULES + "b105")

f = File("executable.mm")
f.swap("B44 level 0", "options.optimization_level > 0", "true", TRAP + "b44")
f.swap("B46 full precision", "if ($options.fast_math$)", "true", RULES + "b46")
f.skip("B80 awaited compile", "descriptor.waitForCompilationCompletion = YES;", RULES + "b80")
f.swap("B70 feed order", "executable.object.feedTensors", "feeds", RULES + "b70")
f.swap("B74 no aliasing", "$is_shared$ ? nil", "false", BACKEND + "b74")
f.swap("B75 graph kept", "graph_($translated.graph$)", "nil", RULES + "b75")
f.swap("B85 shared constants", "target, $kLargestEmbeddedBytes$)", "SIZE_MAX", BACKEND + "b85")
f.swap("B88 offsets", "address.offset == 0", "true", BACKEND + "b88")
f.skip("B89 packed rows", "descriptor.preferPackedRows = YES;", BACKEND + "b88")
f.swap("B90 copied views", FROM_15 + " MPSNDArrayDescriptor", "true", BACKEND + "b90", "14")
f.swap("B17 packages", "Target target = $kPackage$", "Target{MacOS::From15}", EXPORT + "b17")
f.swap("three-part versions", "std::count(version.begin(), version.end(), '.') < 2", "false",
       EXPORT + "b86")

f = File("kernel.mm")
f.swap("B97 threadgroups", "[device supportsFamily:MTLGPUFamilyApple4]", "true", RULES + "b97")

f.swap("B98 long tables", "table_bytes() > kMaxInlineBytes", "false", RULES + "b98_b99")
f.swap("B100 safe maths", "compile_options($fast_math$) error", "true", RULES + "b100")

f = File("translator.mm")
f.cut("B2 checked shapes", "Ints inferred;", "return x;", RULES + "b1_b2")
f.swap("B132 unknown shapes", "inferred.empty()", "false", TRAP + "b132")
f.swap("B72 targets", "$is_fit$ ? x", "true", EXPORT + "b72")
f.swap("B86 names", "to_string_object(text(\"input\", parameter))", "nil", EXPORT + "b86")

f = File("support.cpp")
for name, op, test, macos in [
    ("B15 integer products", "matmul", TRAP + "b15", ""),
    ("B17 attention", "attention", TRAP + "b67", "14"),
    ("B22 long pads", "pad", TRAP + "b22", ""),
    ("B43 integer powers", "power", TRAP + "b43", ""),
    ("B47 softmax", "softmax", TRAP + "b47", ""),
    ("B47 power", "power", TRAP + "b47", ""),
    ("B54 long top_k", "top_k", TRAP + "b54-top-k", ""),
    ("B55 large pads", "pad", TRAP + "b55", "14"),
    ("B57 many channels", "conv", TRAP + "b57", ""),
]:
    f.cut(name, "const Entry* entry = entry_of(", f'if (node.is("{op}")) return true;', test, macos)
f.swap("B11 attention scores", "fits_one_array(q[0] * q[1] * q[2], k[2])", "true", RULES + "scores")
f.swap("B11 recurrent gates", "fits_one_array(sequence[0] * sequence[1], weights.shape[0])", "true",
       RULES + "gates")
f.swap("B68 fused attention", "!is_faulty_attention_length(k[2])", "true", RULES + "b68")
f.swap("B123 inverses", "query.target.is_package && query.inputs[0].shape.back() <= kLargestOrder",
       "true", TRAP + "b123")
f.swap("B124 fused", "!may_leak_when_fused(query.inputs[0].dtype, macos)", "true", WORK + "b124",
       "15")
f.swap("B126 shared matrices", "!is_half(query.inputs[0].dtype)", "true", TRAP + "b126")
f.swap("B128 long kernels", "kernel_side <= (batch > 1 ? kLongestSideInBatch : kLongestSide)",
       "true", TRAP + "b128-long")
f.swap("B129 large batches", "batch < kLargestConvolvedExtent", "true", TRAP + "b129")
f.swap("B130 long rows", "longest_side(query.inputs[0].shape, 2) <= kLongestAxis", "true",
       TRAP + "b130")
f.swap("B147 wide top_k", "is_float(x.dtype) || itemsize(x.dtype) < 4", "itemsize(x.dtype) <= 4",
       TRAP + "b147")
f.swap("B119 attention", "k[2] <= kLongestProductSide", "true", RULES + "b68")

f = File("tensor.mm")
f.skip("B11 steps", 'check_limits("on Metal, a step towards a result", type);', BACKEND + "b11")
f.swap("B16 integer maximum", "maximum(Term a, Term b) { return combine_by_type($is_float$",
       "+[](DType) { return true; }", TRAP + "b16-round")
f.swap("B33 maximum", "maximum(Term a, Term b) { return combine_by_type($is_float$", "is_bool",
       TRAP + "b33")
f.swap("B33 minimum", "minimum(Term a, Term b) { return combine_by_type($is_float$", "is_bool",
       TRAP + "b33")
f.swap("B18 logical ops", "bool is_bool(DType dtype) { return $dtype == DType::Bool$", "false",
       TRAP + "b18-bool")
f.cut("B41 wide constants", "const DType stored =",
      "if (type.dtype == DType::Int64 && type.size() == 1) return {graph, [graph "
      "constantWithScalar:*static_cast<const int64_t*>(bytes) shape:@[ @1 ] "
      "dataType:MPSDataTypeInt64], type.shape, type.dtype};", TRAP + "b41")
f.swap("B48 top bit", "x.dtype == DType::UInt8", "false", TRAP + "b48", "14")
f.swap("B50 no axes", "axes.empty()", "false", CASE + "index-slice")
f.cut("B34 running maxima", "return where(1 < top_grades", "return result;", TRAP + "b64")
f.swap("B121 gathers", "if ($!is_integer(x.dtype) || itemsize(x.dtype) < 4$)", "true",
       TRAP + "b121-gathers")
f.swap("B146 squares", "p.size() == q.size()", "false", TRAP + "b146")
f.swap("B137 select", "x.size() > 1", "false", TRAP + "b137")

f = File("masks.cpp")
f.swap("B122 host masks", "!varies[id] && makes_a_mask(node)", "false", TRAP + "b122")
f.swap("B67 blind rows", "has_mask && !fast_math", "false", TRAP + "b67-row")
f.swap("B67 float16 masks", "mask - maximum(row_maximum, kLowest)", "mask", TRAP + "b67-lowest")

f = File("ops/activations.mm")
f.swap("B36 relu", "maximum(site[0], 0)",
       "site.output([site.graph reLUWithTensor:site[0].raw name:nil])",
       CASE + r"\[metal-relu-float32")

f = File("ops/convolutions.mm")
f.swap("B4 bias", "reshape(site[2], per_channel)", "site[2]", TRAP + "b31")

f = File("ops/elementwise.mm")
f.swap("B36 sign", "where(is_nan(x), x, result)", "result", TRAP + "b33-b36")
f.swap("B37 floor", "division.quotient - cast(division.is_above_floor(), a.dtype)",
       "division.quotient", TRAP + "b37-b39")
f.swap("B148 zeros", "number == 0", "false", TRAP + "b148")
f.swap("B133 sign", "if ($is_signed(x.dtype)$) return cast(0 < x", "false", TRAP + "b133")
f.swap("B40 rint", "[site.graph rintWithTensor:site[0].raw name:nil]",
       "[site.graph roundWithTensor:site[0].raw name:nil]", TRAP + "b40")
f.swap("zero divisors",
       "where(is_signed(b.dtype) ? equal(b, 0) | equal(b, -1) : equal(b, 0), 1, b)",
       "b", TRAP + "b37-b39")

f = File("ops/elementwise_transcendental.mm")
f.swap("B17 rsqrt", FROM_15, "true", CASE + "rsqrt", "14")
f.swap("B17 rsqrt", "site.target.macos >= MacOS::From15", "true", CASE + "rsqrt", "14")

f = File("ops/fft.mm")
f.cut("B9 transforms", "return reshape(x, {x.size() / x.shape.back()", "return x;", TRAP + "b9-")
f.skip("B65 odd lengths", "descriptor.roundToOddHermitean = length % 2 == 1;", TRAP + "b65")

f = File("ops/gather.mm")
f.swap("B18 scattered extremes", "if ($!is_native$)", "false", TRAP + "b18-scatter")
f.swap("B121 scatters", "if ($is_float(x.dtype)$) return native_scatter", "true",
       TRAP + "b121-scatter")
f.cut("B121 stored bool", "const Tensor x = widened(around(site[0], axis)), updates =",
      "if (site.dtype() == DType::Bool) return native_scatter(around(site[0], axis), indices, "
      "around(site[2], axis), MPSGraphScatterModeSet);", TRAP + "b121-scatter-bool")
f.swap("B127 collisions", ": $kLongestExactScatter$", "INT64_MAX", TRAP + "b127-a-million-counts")
f.swap("B127 drift", "mode == MPSGraphScatterModeAdd && is_float(x.dtype)", "false",
       TRAP + "b127-drift")
f.cut("B127 many bins", "const int run_bits = std::bit_width(static_cast",
      "return native_scatter(x, indices, updates, mode);", TRAP + "b127-drift-in-many")

f = File("ops/indexing.mm")
f.swap("B5 spliced slices", "start > 0", "true", CASE + "set-basic", "14")
f.swap("B17 slice update", FROM_15, "true", CASE + "set-basic", "14")
f.swap("B17 slice update", "if ($site.target.macos >= MacOS::From15$)", "true",
       CASE + "set-basic", "14")
f.swap("B63 backward slices", "steps[axis] < 0", "false", TRAP + "b30")

f = File("ops/logic.mm")
f.cut("shift counts", "const Tensor is_inside =", "return move(x, count);", CASE + "shifts-")

f = File("ops/pooling.mm")
f.skip("B31 index mode",
       "descriptor.returnIndicesMode = MPSGraphPoolingReturnIndicesLocalFlatten2D;",
       TRAP + "b31")
f.cut("B144 transposed gradients", "const auto by_channel =",
      "return site.output([site.graph maxPooling2DGradientWithGradientTensor:site[1].raw "
      "sourceTensor:site[0].raw descriptor:pool2d_descriptor(site.attrs) name:nil]);",
      TRAP + "b144")
f.swap("B34 max pooling", "regraded(pool(x), pool(grades(x, true)), true)", "pool(x)",
       TRAP + "b34-max-pool")
f.skip("B60 divisor", 'NCHW]; $descriptor.includeZeroPadToAverage = attrs.flag("count_padding");$',
       TRAP + "b31")

f = File("ops/products.mm")
f.swap("B68 attention", "= $ends_faulty_attention(site)$", "false", TRAP + "b68")
f.swap("B124 by hand", "may_leak_when_fused(site.dtype(), site.target.macos)", "false",
       WORK + "b124", "15")
f.swap("B125 flattening", "has_faulty_flattening(site, is_folded)", "false", TRAP + "b125")
f.swap("B134 high ranks", "site[0].rank() > 4", "false", TRAP + "b134", "14")
f.swap("B119 inner extents", "inner > kLongestProductSide", "false", TRAP + "long-products")
f.swap("B120 columns", "columns <= kMostColumns", "true", TRAP + "long-products", "14")

f = File("ops/recurrent.mm")
f.swap("B68 LSTM cell", "produceCell = $NO$", "YES", CASE + "lstm-1")

f = File("ops/reduction.mm")
f.cut("B8 reductions", "Shape merged;", "return reduce_as_is(x, axes, reducer);", TRAP + "b8-")
f.swap("B16 integer extremes", "if ($is_float(dtype)$) return is_maximum", "true", TRAP + "b16-b54")
f.swap("B34 reductions", "if ($is_float(dtype)$) return is_maximum", "false", TRAP + "b34-b35")
f.cut("B35 argmax", "const Tensor nans =", "return position;", TRAP + "b34-b35")
f.cut("B50 variance", "const double count =", "return result;", TRAP + "b50")

f = File("ops/scans.mm")
f.cut("B7 scans", "const Tensor rows = around(site[0]",
      'return site[0].with([site.graph cumulativeSumWithTensor:site[0].raw '
      'axis:site.attrs.integer("axis") name:nil]);', TRAP + "b7-")

f = File("ops/sorting.mm")
f.swap("B54 ties", "* length + $place$", "number(place, 0)", TRAP + "b54-ties")
f.swap("B54 sorted NaN", "!is_float(lines.dtype)", "true", TRAP + "b54-nan")
f.cut("B131 int64", "const int bits = 8 * itemsize(x.dtype);",
      "if (x.dtype == DType::Int64) return x.with([x.graph argSortWithTensor:(x * x.shape[1] + "
      "cast(coordinates(x.graph, x.shape, 1), x.dtype)).raw axis:1 name:nil], x.shape, "
      "DType::Int32);", TRAP + "b131-int64")
f.cut("B131 last axis", "if (!site.is_used(1) &&",
      "if (!site.is_used(1)) return x.with([x.graph sortWithTensor:x.raw axis:1 name:nil]);",
      TRAP + "b131-first-axis")

f = File("ops/vision.mm")
f.swap("B66 pixel order",
       "usePixelShuffleOrder:$YES$ name:nil], image_shape(site.shape())); } Outputs",
       "NO", TRAP + "b31")
f.swap("B66 nearest", "MPSGraphResizeNearestRoundingModeFloor",
       "MPSGraphResizeNearestRoundingModeRoundPreferCeil", TRAP + "b31")
# fmt: on
