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


WORKAROUNDS: list[Workaround] = []


class File:
    def __init__(self, path: str) -> None:
        self.path = path

    def _add(self, name: str, code: str, before: str, after: str, test: str, macos: str) -> None:
        WORKAROUNDS.append(Workaround(name, self.path, code, before, after, test, macos))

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
EXPORT = "io/test_metal_export.py::"
SPATIAL = "layouts/test_spatial.py::"
FROM_15 = "if ($@available(macOS 15.0, *)$) {"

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
f.swap("B85 shared constants", "macos, $kLargestEmbeddedBytes$)", "SIZE_MAX", BACKEND + "b85")
f.swap("B88 offsets", "address.offset == 0", "true", BACKEND + "b88")
f.skip("B89 packed rows", "descriptor.preferPackedRows = YES;", BACKEND + "b88")
f.swap("B90 copied views", FROM_15 + " MPSNDArrayDescriptor", "true", BACKEND + "b90", "14")
f.swap("B17 packages", "translate(graph, $MacOS::From14$", "MacOS::From15", EXPORT + "b17")
f.swap("three-part versions", "std::count(version.begin(), version.end(), '.') < 2", "false",
       EXPORT + "b86")

f = File("kernel.mm")
f.swap("B97 threadgroups", "[device supportsFamily:MTLGPUFamilyApple4]", "true", RULES + "b97")

f.swap("B98 long tables", "table_bytes() > kMaxInlineBytes", "false", RULES + "b98_b99")
f.swap("B100 safe maths", "compile_options($fast_math$) error", "true", RULES + "b100")

f = File("translator.mm")
f.cut("B2 checked shapes", "Ints inferred;", "return x;", RULES + "b1_b2")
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
f.cut("B49 signbit", "return cast(x.with([x.graph signbit",
      "return x.with([x.graph signbitWithTensor:x.raw name:nil], x.shape, DType::Bool);",
      TRAP + "b49")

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
f.swap("B39 remainder", "itemsize(site.dtype()) >= 4", "false", TRAP + "b37-b39")
f.swap("B40 rint", "[site.graph rintWithTensor:site[0].raw name:nil]",
       "[site.graph roundWithTensor:site[0].raw name:nil]", TRAP + "b40")
f.swap("zero divisors",
       "where(is_signed(b.dtype) ? equal(b, 0) | equal(b, -1) : equal(b, 0), 1, b)",
       "b", TRAP + "b37-b39")

f = File("ops/elementwise_transcendental.mm")
f.swap("B17 rsqrt", FROM_15, "true", CASE + "rsqrt", "14")
f.swap("B17 rsqrt", "site.macos >= MacOS::From15", "true", CASE + "rsqrt", "14")

f = File("ops/fft.mm")
f.cut("B9 transforms", "return reshape(x, {x.size() / x.shape.back()", "return x;", TRAP + "b9-")
f.skip("B65 odd lengths", "descriptor.roundToOddHermitean = length % 2 == 1;", TRAP + "b65")

f = File("ops/gather.mm")
f.swap("B18 scattered extremes", "if ($!is_native$)", "false", TRAP + "b18-scatter")
f.swap("stored integers", "mode != MPSGraphScatterModeSet", "true", TRAP + "stored", "14")

f = File("ops/indexing.mm")
f.swap("B5 spliced slices", "start > 0", "true", CASE + "set-basic", "14")
f.swap("B17 slice update", FROM_15, "true", CASE + "set-basic", "14")
f.swap("B17 slice update", "if ($site.macos >= MacOS::From15$)", "true", CASE + "set-basic", "14")
f.swap("B63 backward slices", "steps[axis] < 0", "false", TRAP + "b30")

f = File("ops/logic.mm")
f.cut("shift counts", "const Tensor is_inside =", "return move(x, count);", CASE + "shifts-")

f = File("ops/pooling.mm")
f.skip("B31 index mode",
       "descriptor.returnIndicesMode = MPSGraphPoolingReturnIndicesGlobalFlatten2D;",
       TRAP + "b31")
f.swap("B34 max pooling", "regraded(pool(x), pool(grades(x, true)), true)", "pool(x)",
       TRAP + "b34-max-pool")
f.skip("B60 divisor", 'NCHW]; $descriptor.includeZeroPadToAverage = attrs.flag("count_padding");$',
       TRAP + "b31")

f = File("ops/products.mm")
f.swap("B68 attention", "if ($!ends_faulty_attention(site)$)", "true", TRAP + "b68")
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
f.cut("B54 ties", "const Tensor place = cast(",
      "return keys.with([keys.graph argSortWithTensor:keys.raw axis:1 name:nil], keys.shape, "
      "DType::Int32);", TRAP + "b54-ties")

f = File("ops/vision.mm")
f.swap("B66 pixel order",
       "usePixelShuffleOrder:$YES$ name:nil], image_shape(site.shape())); } Outputs",
       "NO", TRAP + "b31")
f.swap("B66 nearest", "MPSGraphResizeNearestRoundingModeFloor",
       "MPSGraphResizeNearestRoundingModeRoundPreferCeil", TRAP + "b31")
# fmt: on
