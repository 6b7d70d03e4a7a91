"""What jit reads in a function's code. These are the tests to run on a new version of Python."""

import sys

import pytest

from mpsgraph._jit.capture.bytecode import attributes_before_call, scan


def code_of(body, imports=""):
    names = {}
    exec(f"{imports}\ndef f(x, y):\n    " + body.replace("\n", "\n    "), names)
    return names["f"].__code__


@pytest.mark.parametrize("imports", ["", "import math as a"])
@pytest.mark.parametrize(
    ("body", "called"),
    [
        ("return a(x)", [True]),
        ("return a.b.c(x, k=y), 1", [True]),
        ("return a.b(*x, **y).sum()", [True]),
        ("return a.b(\n    x if y else a.b,\n)", [True, False]),
        ("return a.r_[x], a.b[x](y)", [True, False]),
        ("return (a.b @ x).sum(*y), x(a.b), a.b * x(y)", [False] * 3),
        ("z = (x if y else a).b(y)\nfor _ in z: pass", None),
        ("while a.b(x):\n    a.b += 1", None),
        ("return [a.b(i) for i in x]", [True]),
    ],
)
def test_only_a_callee_is_taken_for_one(body, called, imports):
    loads = scan(code_of(body, imports)).loads
    if called is None:
        assert all(load.path == ("b",) for load in loads if load.is_called)
        assert not all(load.is_called for load in loads)
    else:
        assert [load.is_called for load in loads] == called


def test_a_frame_knows_its_load_after_python_has_specialised_it():
    class Spy:
        def __getattr__(self, name):
            frame = sys._getframe(1)
            steps.add((name, attributes_before_call(frame.f_code, frame.f_lasti)))
            return int

    steps, spy = set(), Spy()
    for _ in range(100):
        spy.called(spy.passed is None), spy.passed_through.from_bytes(b"")
    assert steps == {("called", 0), ("passed", None), ("passed_through", 1)}


def test_ordinary_code_is_allowed():
    body = """
import math
first, *rest = [+i for i in x if i is not None], {k: -v for k, v in y}, {*x}, (*x,)
with y as z:
    x[1:] += f"{z!r:>{y}} {x}" and not ~y
def g(*args, k=1):
    nonlocal z
    z = yield from args
try:
    assert all(i in y for i in x), dict(**y, a=1)
except (TypeError, ValueError) as error:
    raise KeyError from error
match x:
    case [1, _] | {"a": 1}:
        del x[0], y.b
while 0 < x < y or x is None:
    x = x[::2]
return lambda: super().g
"""
    found = scan(code_of(body))
    assert (found.unknown, found.stores) == ({}, {})
    assert found.catches and [name for name, _ in found.imports] == ["math"]


@pytest.mark.parametrize(
    "body", ["global a; a = 1", "global a; del a", "class A: pass", "match x:\n case int(): pass"]
)
def test_other_code_is_not(body):
    assert scan(code_of(body)).unknown
