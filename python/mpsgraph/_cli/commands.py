"""What each command does. Their docstrings are their help."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import statistics
import sys
from collections import Counter
from collections.abc import Sequence

from .._io import atomic, drawing, exporting
from .._io.drawing import describe_type, printable
from .._runtime import system
from .._runtime.timing import duration, time_once, warm_times
from . import arrays
from .models import Arrays, Model, open_model, what_it_takes
from .shapes import NamedShapes, only_set, resolve, sets_of

_FORMS = {".txt": "text", ".svg": "svg", ".dot": "dot", ".gv": "dot"}
_PROFILED_STEPS = 20


def _require_hardware(model: Model) -> None:
    if not system.is_hardware(chosen := model.device):
        raise ValueError(
            f"{chosen} is {chosen.name!r}, not real hardware, so its timings would mean nothing; "
            "choose another --device"
        )


def _print_profile(model: Model, feeds: Arrays) -> None:
    steps = [step for profile in model.profile(feeds) for step in profile.steps]
    counts, times = Counter(step.label for step in steps), dict[str, float]()
    for label, seconds in steps:
        times[label] = times.get(label, 0) + seconds
    total = sum(times.values())
    print(f"profile: {len(steps)} steps in {duration(total)}, the slowest first")
    for label in sorted(times, key=times.__getitem__, reverse=True)[:_PROFILED_STEPS]:
        share = times[label] / (total or 1)
        print(f"{duration(times[label]):>10} {share:4.0%} {counts[label]:4} x {printable(label)}")


def info() -> None:
    """List the devices and the limits."""
    print(system.describe_software(), system.describe_devices(), system.LIMITS, sep="\n\n")


def run(
    path: str, inputs: Sequence[str], device: str | None, output: str | None, profile: bool
) -> None:
    """Run a model on arrays from files."""
    if output is not None and not output.endswith((".npy", ".npz")):
        raise ValueError(f"--output must end in .npy or .npz, which {output!r} does not")
    model = open_model(path, device)
    if profile:
        _require_hardware(model)
    feeds = arrays.read_inputs(model, inputs)
    if missing := [name for name in model.inputs if name not in feeds]:
        raise ValueError(f"no input for {missing[0]!r}; {what_it_takes(model)}")
    if output is None:
        outputs = model.run(feeds)
    else:
        with atomic.writing(output, [*model.files, *arrays.files_of(model, inputs)]) as file:
            arrays.write_outputs(file, outputs := model.run(feeds), output.endswith(".npz"))
    for name, array in outputs.items():
        print(arrays.summary(name, array))
    if profile:
        _print_profile(model, feeds)


def bench(
    path: str,
    inputs: Sequence[str],
    device: str | None,
    shapes: NamedShapes,
    seconds: float,
    profile: bool,
) -> None:
    """Time a model, on random values for any input not given."""
    model = open_model(path, device)
    _require_hardware(model)
    chosen = model.device
    given = arrays.read_inputs(model, inputs)
    feeds = given | arrays.random_inputs(model, given, only_set(shapes))
    print(f"device: {chosen} ({chosen.name})")
    for name, array in feeds.items():
        kind = describe_type(array.dtype.name, array.shape)
        print(f"input {printable(name)}: {kind}{'' if name in given else ', random'}")
    call = functools.partial(model.run, feeds)
    print(f"first run, with compiling: {duration(time_once(call))}", flush=True)
    if model.device != chosen:
        print(f"device: {model.device}, since the model has float64")
    compiles = model.cache_info().compiles
    times = warm_times(call, seconds)
    print(
        f"{len(times)} runs: median {duration(statistics.median(times))}, "
        f"fastest {duration(times[0])}, 90% within {duration(times[len(times) * 9 // 10])}"
    )
    if more := model.cache_info().compiles - compiles:
        print(f"these times include {more} compiles, since its sizes changed between runs")
    if profile:
        _print_profile(model, feeds)


def show(
    path: str, shapes: NamedShapes, output: str | None, form: str | None, max_nodes: int | None
) -> None:
    """Print a model's graph, or draw it as SVG or DOT."""
    if form is None:
        form = "text" if output is None else _FORMS.get(os.path.splitext(output)[1].lower())
    if form is None:
        raise ValueError(f"{output!r} does not end in .txt, .svg or .dot, so give a --format")
    model = open_model(path, "cpu")
    given = only_set(shapes)
    general, concrete = resolve(model, given), resolve(model, given, 1)
    try:
        graph = model.graph(general)
    except ValueError:
        if general == concrete:
            raise
        graph = model.graph(concrete)
        print("this model needs its extents, so those with no --shape are 1", file=sys.stderr)
    if form == "svg":
        text = drawing.to_svg(graph, max_nodes or drawing.MAX_NODES)
    elif form == "dot":
        text = drawing.to_dot(graph, max_nodes or len(graph))
    else:
        text = "\n".join(map(printable, graph.dump().rstrip("\n").split("\n")))
    if output is None:
        print(text)
        return
    with atomic.writing(output, model.files) as file:
        file.write(f"{text}\n".encode())


def export(
    path: str, shapes: NamedShapes, output: str | None, platform: str, minimum_os: str | None
) -> None:
    """Write a model as a package and a Swift class, for an app."""
    model = open_model(path, "metal")
    sets = [resolve(model, each) for each in sets_of(shapes)]
    for name, declared in model.inputs.items():
        if any(-1 in each.get(name, [-1]) for each in sets):
            raise ValueError(f"a package has fixed shapes, so {name} ({declared}) needs a --shape")
    distinct = [each for i, each in enumerate(sets) if each not in sets[:i]]
    package = exporting.export_together(
        [(model.executable(each), [each[name] for name in model.inputs]) for each in distinct],
        output or os.path.splitext(os.path.basename(path))[0],
        platform,
        minimum_os,
    )
    print(f"wrote {printable(str(package))} and {printable(str(package.with_suffix('.swift')))}")


def check(
    output: str | None,
    devices: Sequence[str],
    only: Sequence[str],
    timeout: float,
    listing: bool,
    bench: bool,
) -> bool:
    """Test every op and run mode on each device, and write a report for a bug."""
    from .. import _check

    names = _check.select(only, bench)
    if listing:
        print(*names, sep="\n")
        return False
    survey = _check.Survey(names, devices, timeout)
    if output is None:
        survey.run(sys.stdout)
    else:
        report = io.StringIO()
        # The file is opened first and written last, so that an interrupted survey still has one.
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(atomic.writing(output))
            try:
                survey.run(report)
            finally:
                file.write(report.getvalue().encode())
                stack.close()
        print(f"Findings: {len(survey.findings) or 'none'}. The report is in {output}")
    return bool(survey.findings)
