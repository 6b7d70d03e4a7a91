"""`mpsgraph check`."""

import dataclasses
import mmap
import re
import sys

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph._check import (
    cases,
    catalogue,
    questions,
    report,
    select,
    supervisor,
    trials,
    workloads,
)
from mpsgraph._check.compare import Mismatch, assert_matches
from mpsgraph._check.references import expected_results
from mpsgraph._cli import main

cases.load()

# No function records these. Each comes from the gradient or the decomposition of the op beside it.
DERIVED = {
    "attention": "batched_attention",
    "attention_grad": "batched_attention",
    "avg_pool_grad": "avg_pool",
    "batch_norm_grad": "batch_norm_training",
    "conv_input_grad": "conv",
    "conv_weight_grad": "conv",
    "gelu_derivative": "gelu",
    "group_norm": "layer_norm",
    "householder_product": "qr",
    "interpolate": "resize",
    "max_pool_grad": "max_pool",
    "order_statistics": "sort",
    "put": "scatter_along_axis",
    "row_norm_grad": "layer_norm",
    "sigmoid_derivative": "sigmoid",
    "slice": "index",
    "slice_update": "index_update",
    "watch": "gradients",
}
# Only saved files hold these, and the tests of the file format run them.
ONLY_SAVED = {"cholesky_factor", "log_determinant_change"}
FAULTY_WORKER = """
import os, resource, sys, time
from mpsgraph._check import catalogue, compare, worker

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
checks = catalogue.all_checks()
worker.all_checks = lambda: checks
{}
worker.main()
"""


def recorded_ops(graph):
    for node in map(graph.node, range(len(graph))):
        yield node.op
        for value in node.attrs.values():
            if isinstance(value, _core.Payload) and (region := value.as_graph()) is not None:
                yield from recorded_ops(region)


def unknown(shape):
    return [-1] * len(shape)


def test_every_op_has_a_check():
    recorded, differentiated = set(), set()
    for each in cases.CASES:
        values = dataclasses.replace(each, order=0)
        graph = trials.record(values, (), unknown if each.dynamic else tuple).graph
        ops = set(recorded_ops(graph._nodes))
        recorded |= ops
        differentiated |= ops if each.order else set()
    assert set(_core.op_names()) - recorded == set(DERIVED) | ONLY_SAVED
    assert set(DERIVED.values()) <= differentiated | {"gradients"}


def test_names_are_distinct_and_each_question_finds_its_checks():
    names = list(map(catalogue.name_of, cases.CASES))
    assert len(set(names)) == len(names)
    for question in questions.QUESTIONS:
        assert select(question.patterns) and (question.patterns or question.unreached)


def test_finds_nothing_with_numpy_alone(device, tmp_path, capsys, pytestconfig, monkeypatch):
    absent = "sys.modules.update(torch=None, scipy=None)"
    command = [sys.executable, "-c", f"import sys; {absent}\n{FAULTY_WORKER.format('')}"]
    monkeypatch.setattr(supervisor, "WORKER", command)
    # test_cases.py runs the same list, so a GPU takes all of it here only if MPSGRAPH_FUZZ asks.
    some = ["memory/*", "mode/*", "question/*", "error/take*", "op/erf/*", "gradient/conv1d*"]
    only = [] if device == "cpu" or pytestconfig.fuzz_scale > 1 else [f"--only={p}" for p in some]
    status = main(["check", "--device", device, "--output", str(tmp_path / "report"), *only])
    text = (tmp_path / "report").read_text()
    assert status == 0 and text.endswith("Findings: none\n"), text
    assert "not run" not in text and mg.Device(device).name in text
    assert ("not real hardware" in text) == ("stand-in" in mg.Device(device).name)
    assert text.count("KiB in 100 calls") == len(workloads.WORKLOADS) and "Median time" not in text
    assert text.count("cannot be tried") == 2 and "Findings: none" in capsys.readouterr().out


@pytest.fixture
def check_with(monkeypatch, capsys):
    def check(fault, *options):
        command = [sys.executable, "-c", FAULTY_WORKER.format(fault)]
        monkeypatch.setattr(supervisor, "WORKER", command)
        assert main(["check", "--device", "cpu", "--only", "op/add/*", *options]) == 1
        return capsys.readouterr().out

    return check


def test_each_fault_is_reported_and_the_rest_still_runs(check_with):
    text = check_with("""
checks["op/add/int8"] = lambda _: (os.write(1, b"failed assertion\\n"), os.abort())
checks["op/add/int16"] = lambda _: compare.assert_matches([1, 2], [1, 3])
checks["op/add/int32"] = lambda _: 1 / 0
checks["op/add/complex64"] = lambda _: __import__("atexit").register(os._exit, 3)
""")
    assert "10 passed, 1 aborted, 1 wrong, 1 raised" in text and "Findings: 4" in text
    assert "ABORTED on cpu: op/add/int8\n    the process ended with signal 6" in text
    assert text.count("failed assertion") == 1 and "ZeroDivisionError" in text
    assert "1 of 2 differ: at [1] 2 for 3" in text
    assert "ABORTED on cpu: exit\n    the process ended with status 3" in text


def test_a_leak_is_found_but_not_a_pool_that_fills():
    kept = []
    with pytest.raises(Mismatch, match="keeps growing"):
        workloads.watch_memory(lambda: kept.append(dirty_pages()))
    pool = []
    assert "100 calls" in workloads.watch_memory(
        lambda: len(pool) < 50 and pool.append(dirty_pages())
    )


def dirty_pages():
    """New to the process, which memory from the allocator may not be."""
    pages = mmap.mmap(-1, 2**18, mmap.MAP_PRIVATE)
    pages.write(b"1" * len(pages))
    return pages


def test_bench_times_real_hardware_beside_the_cpu(device, capsys, monkeypatch):
    few = 'checks.update({n: checks["time/small_call"] for n in checks if n.startswith("time/")})'
    brief = f"from mpsgraph._check import workloads; workloads._TIMED_SECONDS = 0; {few}"
    monkeypatch.setattr(supervisor, "WORKER", [sys.executable, "-c", FAULTY_WORKER.format(brief)])
    assert main(["check", "--device", device, "--bench", "--only", "op/add/int8"]) == 0
    timings = capsys.readouterr().out.split("Median time")[1].split("\n\n")[0].splitlines()[1:]
    if "stand-in" in mg.Device(device).name:
        expected = "not real hardware"
    else:
        expected = r"s \(first call .*\)" + ("$" if device == "cpu" else ".* speed of the CPU's")
    assert [line.split()[1] for line in timings] == list(workloads.WORKLOADS)
    assert all(re.search(expected, line) for line in timings), timings


def test_a_hang_is_reported(check_with):
    fault = """
checks = dict.fromkeys(checks, lambda _: None) | {"op/add/int8": lambda _: time.sleep(999)}
"""
    text = check_with(fault, "--timeout", "2")
    assert "12 passed, 1 hung" in text and "HUNG on cpu: op/add/int8" in text, text
    assert "in <lambda>" in text


def test_there_is_a_report_even_if_no_device_opens(check_with):
    text = check_with("worker.Device = worker.devices = lambda *_: os.abort()")
    assert (
        "13 checks were not run" in text
        and "ABORTED on any device" in text
        and "on cpu: open" in text
    )


@pytest.mark.parametrize("options", ["--only nothing", "--device tpu", "--output absent/report"])
def test_mistakes_are_refused_before_anything_runs(options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["check", *options.split()]) == 1
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and options.split()[1] in error


def test_the_report_leaves_out_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/me")
    finding = supervisor.Outcome("op/add/int8", "error", 'File "/Users/me/lib/a.py"')
    assert 'File "~/lib/a.py"' in report.render("", [], {}, [("cpu", finding)])


@pytest.mark.parametrize(
    ("result", "reference"),
    [
        (np.float32([1, 2]), [1, 2.001]),
        (np.float32([1, np.nan]), [1, 2.0]),
        (np.float32([1, np.inf]), [1, -np.inf]),
        (np.float32([[1]]), [1.0]),
        (np.int32([1]), np.int64([1])),
        (np.int64([2**60]), [2**60 + 1]),
    ],
)
def test_small_differences_are_found(result, reference):
    with pytest.raises(Mismatch):
        assert_matches(result, reference)


SQUARE = cases.Case("square", lambda x: x * x, cases.torch.square, (cases.sample(5),), torch=True)


def test_a_wrong_gradient_is_found():
    right = dataclasses.replace(SQUARE, order=1)
    wrong = dataclasses.replace(right, ours=lambda x: x * mg.stop_gradient(x))
    assert trials.verify_with_what_is_installed(right, mg.Device("cpu"))
    with pytest.raises(Mismatch, match="a gradient of order 1"):
        trials.verify_with_what_is_installed(wrong, mg.Device("cpu"))


def test_values_do_not_get_the_slack_of_their_gradients():
    case = dataclasses.replace(SQUARE, order=1)
    value, gradient = expected_results(case)
    trials.verify(case, [value, gradient * (1 + 6e-6)], "cpu")
    with pytest.raises(Mismatch, match="result 0 against"):
        trials.verify(case, [value * (1 + 6e-6), gradient], "cpu")


def test_the_cpu_is_the_reference_where_a_library_is_missing(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert trials.verify_with_what_is_installed(SQUARE, mg.Device(device)) == (device != "cpu")


@pytest.mark.parametrize(
    "ours",
    [
        lambda x: x * np.float32(0.1),
        lambda x: x.astype("float32").astype(x.dtype) * 0.1,
        lambda x: (x * 0.1).astype("float32"),
    ],
    ids=["constant", "intermediate", "result"],
)
def test_float32_is_found_in_a_widened_case(ours):
    right = cases.Case("tenth", lambda x: x * 0.1, lambda x: x * 0.1, (cases.sample(5),))
    wrong = dataclasses.replace(right, ours=ours)
    trials.verify_in_float64(right, "cpu")
    trials.verify(wrong, expected_results(wrong), "cpu")
    with pytest.raises(Mismatch, match="in float64"):
        trials.verify_in_float64(wrong, "cpu")
