"""Writes a custom kernel's Metal and CUDA source around its body.

Nothing here depends on a shape. The last argument is a table of 64-bit integers: the grid; then per
argument where its shape starts in the table, its rank, its size and its pitch; then the shapes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._base.types import DType
from .._layouts.storage import FLAT, LINEAR
from .text import UserText

ARRAY, SCALAR = "array", "scalar"
_MOST_METAL_BUFFERS = 30  # and the table (B98)

_C_TYPES = {
    "bool": "bool",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"float16": "half", "bfloat16": "bfloat", "float32": "float", "complex64": "float2"},
    **{"float64": "double", "complex128": "double2"},
}
_TEXTURE_TYPES = {
    "image_buffer": "texture_buffer",
    "texture_2d": "texture2d",
    "single_texture_2d": "texture2d",
    "texture_3d": "texture3d",
    "texture_array": "texture2d_array",
}
# A Metal body gets each of these that it names. The positions have the type of `gid`.
_METAL_POSITIONS = (
    *("thread_position_in_threadgroup", "threadgroup_position_in_grid", "threads_per_grid"),
    *("threads_per_threadgroup", "threadgroups_per_grid"),
)
_METAL_INDICES = (
    *("thread_index_in_threadgroup", "thread_index_in_simdgroup", "threads_per_simdgroup"),
    "simdgroup_index_in_threadgroup",
)

# NVRTC has no headers. The 16-bit floats compute as float.
_CUDA_PRELUDE = r"""typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long uint64_t, ulong;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
struct half {
  ushort bits;
  half() = default;
  half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  operator float() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
};
struct bfloat {
  ushort bits;
  bfloat() = default;
  bfloat(float x) {
    const uint all = __float_as_uint(x);
    bits = x != x ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(uint(bits) << 16); }
};
typedef bfloat bfloat16;
#define MG_ASSIGN(T, Other, op) inline T& operator op##=(T& a, Other b) { return a = a op b; }
#define MG_TEXEL(T, op) \
  inline T##4 operator op(T##4 a, T##4 b) { \
    return {a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w}; \
  } \
  inline T##4 operator op(T##4 a, T b) { return a op T##4{b, b, b, b}; } \
  inline T##4 operator op(T a, T##4 b) { return T##4{a, a, a, a} op b; } \
  MG_ASSIGN(T##4, T##4, op) MG_ASSIGN(T##4, T, op)
#define MG_OPERATOR(op) MG_ASSIGN(half, float, op) MG_ASSIGN(bfloat, float, op) \
  MG_TEXEL(float, op) MG_TEXEL(int, op) MG_TEXEL(uint, op)
MG_OPERATOR(+) MG_OPERATOR(-) MG_OPERATOR(*) MG_OPERATOR(/)"""


class Argument(NamedTuple):
    """`form` is ARRAY, SCALAR, or the storage of a `SpatialTensor` that is used by texel."""

    name: str
    dtype: DType
    form: str = ARRAY
    is_output: bool = False

    @property
    def is_spatial(self) -> bool:
        """Whether the body gets it as it is stored."""
        return self.form not in (ARRAY, SCALAR)

    @property
    def element(self) -> str:
        """The type of an element."""
        return _C_TYPES[self.dtype.name]

    @property
    def lane(self) -> str:
        """The type of a texel's channels."""
        return {"f": "float", "i": "int"}.get(self.dtype.kind, "uint")


def _texel_index(storage: str) -> str:
    """Of a texel's first channel, in plain memory."""
    if storage not in FLAT:
        return "((((d * S + s) * H + h) * W + w) * B + b) * 4"
    lanes = "C" if storage == "single_texture_2d" else "4"
    return f"(h * S + s) * pitch + ((w * B + b) * D + d) * {lanes}"


def _texel_coordinates(storage: str) -> str:
    if storage in LINEAR:
        return "uint((((d * S + s) * H + h) * W + w) * B + b)"
    if storage in FLAT:
        return "uint2(uint((w * B + b) * D + d), uint(h * S + s))"
    if storage == "texture_3d":
        return "uint3(uint(w * B + b), uint(h), uint(d * S + s))"
    return "uint2(uint(w * B + b), uint(h)), uint(d * S + s)"


@dataclass(frozen=True)
class Source:
    """The source of one kernel, for one language and one list of argument types."""

    is_metal: bool
    entry: str
    arguments: Sequence[Argument]
    grid_rank: int
    header: UserText
    body: UserText

    def __str__(self) -> str:
        prelude = "#include <metal_stdlib>\nusing namespace metal;"
        parts = [prelude if self.is_metal else _CUDA_PRELUDE]
        buffers = sum(not self._is_texture(argument) for argument in self.arguments)
        if self.is_metal and buffers > _MOST_METAL_BUFFERS:
            parts.append(f"#error Metal binds {_MOST_METAL_BUFFERS} buffers at most, not {buffers}")
        for argument in self.arguments:
            parts += self._accessor(argument) if argument.is_spatial else ()
        if self.header.text:
            parts += [str(self.header), '#line 1 "generated signature"']
        start = "kernel void" if self.is_metal else 'extern "C" __global__ void'
        parts.append(f"{start} {self.entry}(\n    " + ",\n    ".join(self._parameters()) + ") {")
        parts += [f"  {line}" for line in (*self._position(), *self._locals(), "{")]
        return "\n".join([*parts, str(self.body), "  }\n}\n"])

    @property
    def _table(self) -> str:
        return "constant long*" if self.is_metal else "const long*"

    @property
    def _position_type(self) -> str:
        return "uint" if self.grid_rank == 1 else f"uint{self.grid_rank}"

    def _is_texture(self, argument: Argument) -> bool:
        return self.is_metal and argument.form in _TEXTURE_TYPES

    def _memory_type(self, argument: Argument) -> str:
        if self._is_texture(argument):
            access = "write" if argument.is_output else "read"
            return f"{_TEXTURE_TYPES[argument.form]}<{argument.lane}, access::{access}>"
        space = "device " if self.is_metal else ""
        return f"{'' if argument.is_output else 'const '}{space}{argument.element}*"

    def _parameters(self) -> Iterator[str]:
        counts = {"buffer": 0, "texture": 0}

        def bound(declaration: str, kind: str) -> str:
            counts[kind] += 1
            return f"{declaration} [[{kind}({counts[kind] - 1})]]" if self.is_metal else declaration

        for argument in self.arguments:
            name = f"mg_scalar_{argument.name}" if argument.form == SCALAR else argument.name
            kind = "texture" if self._is_texture(argument) else "buffer"
            yield bound(f"{self._memory_type(argument)} {name}", kind)
        yield bound(f"{self._table} mg_table", "buffer")
        if not self.is_metal:
            return
        yield f"{self._position_type} gid [[thread_position_in_grid]]"
        for name in _METAL_POSITIONS + _METAL_INDICES:
            if self.body.mentions(rf"{name}\b"):
                kind = "uint" if name in _METAL_INDICES else self._position_type
                yield f"{kind} {name} [[{name}]]"

    def _position(self) -> Iterator[str]:
        axes = "xyz"[: self.grid_rank]
        if not self.is_metal:
            sides = ", ".join(f"blockIdx.{a} * blockDim.{a} + threadIdx.{a}" for a in axes)
            yield f"const {self._position_type} gid = {{{sides}}};"
        sides_of_gid = ["gid"] if self.grid_rank == 1 else [f"gid.{a}" for a in axes]
        outside = (f"{side} >= uint(mg_table[{i}])" for i, side in enumerate(sides_of_gid))
        yield f"if ({' || '.join(outside)}) return;"

    def _locals(self) -> Iterator[str]:
        for index, argument in enumerate(self.arguments):
            name, words = argument.name, 3 + 4 * index
            yield f"typedef {argument.element} {name}_type;"
            if argument.form == SCALAR:
                yield f"const {name}_type {name} = mg_scalar_{name}[0];"
                continue
            if argument.is_spatial:
                yield f"typedef {argument.lane}4 {name}_texel;"
                yield f"const long mg_pitch_{name} = mg_table[{words + 3}];"
            facts = {
                "shape": f"{self._table} {name}_shape = mg_table + mg_table[{words}];",
                "ndim": f"const int {name}_ndim = int(mg_table[{words + 1}]);",
                "size": f"const uint {name}_size = uint(mg_table[{words + 2}]);",
            }
            # The cast keeps warnings of unused names out of a compile error.
            yield from (f"{line} (void){name}_{fact};" for fact, line in facts.items())

    def _accessor(self, argument: Argument) -> Iterator[str]:
        """`<name>_read(b, h, w, d, s)` or `<name>_write(texel, b, h, w, d, s)`."""
        name, texel = argument.name, f"{argument.lane}4"
        verb, result, value = ("read", texel, "")
        if argument.is_output:
            verb, result, value = "write", "void", f"{texel} texel, "
        given = f"{name}, {name}_shape, mg_pitch_{name}"
        yield f"#define {name}_{verb}(...) mg_{verb}_{name}({given}, __VA_ARGS__)"
        yield f"inline {result} mg_{verb}_{name}("
        yield f"    {self._memory_type(argument)} memory, {self._table} shape, long pitch,"
        yield f"    {value}long b, long h, long w, long d, long s) {{"
        yield "  const long B = shape[0], H = shape[1], W = shape[2], D = shape[3], C = shape[4];"
        yield "  const long S = (C + 3) / 4, lanes = C - 4 * s;"
        access = self._texture_access if self._is_texture(argument) else self._memory_access
        yield from (f"  {line}" for line in access(argument))
        yield "}"

    def _texture_access(self, argument: Argument) -> Iterator[str]:
        at, lane = _texel_coordinates(argument.form), argument.lane
        if not argument.is_output:
            yield f"{lane}4 texel = memory.read({at});"
        # A texture would clamp an integer that a buffer wraps.
        narrow = lane if lane == "float" else argument.element
        for k, channel in enumerate("xyzw"):
            yield f"texel.{channel} = lanes > {k} ? {lane}({narrow}(texel.{channel})) : {lane}(0);"
        yield f"memory.write(texel, {at});" if argument.is_output else "return texel;"

    def _memory_access(self, argument: Argument) -> Iterator[str]:
        lane = argument.lane
        yield f"const long at = {_texel_index(argument.form)};"
        if not argument.is_output:
            yield f"{lane}4 texel;"
        for k, channel in enumerate("xyzw"):
            if not argument.is_output:
                yield f"texel.{channel} = lanes > {k} ? {lane}(memory[at + {k}]) : {lane}(0);"
                continue
            guard = f"if (lanes > {k}) " if argument.form == "single_texture_2d" else ""
            value = f"{argument.element}(lanes > {k} ? texel.{channel} : {lane}(0))"
            yield f"{guard}memory[at + {k}] = {value};"
        if not argument.is_output:
            yield "return texel;"
