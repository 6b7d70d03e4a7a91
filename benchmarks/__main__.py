"""The command line: `python -m benchmarks`, from the repository's root."""

from __future__ import annotations

import argparse
import datetime
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import mpsgraph as mg

from . import report
from .race import Pace, Race
from .workloads import ENGINES, OURS, Workload, workloads

_SLOW_TO_COMPILE = ("torch-compile", "torch-graphs", "numba")
_IMPORT = (
    "import time, numpy; t = time.perf_counter(); import mpsgraph; print(time.perf_counter()-t)"
)


def _parser() -> argparse.ArgumentParser:
    engines = sorted({name for names in ENGINES.values() for name in names})
    parser = argparse.ArgumentParser("python -m benchmarks", description="Race the peers.")
    add = parser.add_argument
    add("--device", nargs="+", action="extend", choices=ENGINES, help="default: all present")
    add("--engine", nargs="+", action="extend", choices=engines, help="default: all")
    add("--workload", nargs="+", action="extend", metavar="NAME", help="or a pattern, as 'jit-*'")
    add("--list", action="store_true", help="print the workloads' names")
    add("--quick", action="store_true", help="one short turn, no slow compilers and no scaling")
    add("--together", action="store_true", help="compile all at once, in a process for each")
    add("--turns", type=int, default=3, help="that each engine gets (default: 3)")
    add("--patience", type=float, default=180, help="seconds to wait for an engine (default: 180)")
    add("--out", type=Path, default=Path("build/benchmarks"), help="the folder for the results")
    return parser


def _is_chosen(name: str, arguments: argparse.Namespace) -> bool:
    if arguments.workload:
        return any(fnmatchcase(name, pattern) for pattern in arguments.workload)
    return not (arguments.quick and name.startswith("scaling"))


def _chosen(device: str, arguments: argparse.Namespace) -> list[Workload]:
    """Those that share processes come first, so that no engine loads twice for them."""
    found = [w for w in workloads(device).values() if _is_chosen(w.name, arguments)]
    return sorted(found, key=lambda workload: workload.own_process)


def _engines(device: str, arguments: argparse.Namespace) -> list[str]:
    if arguments.engine:
        return [name for name in ENGINES[device] if name in arguments.engine]
    return [name for name in ENGINES[device] if not (arguments.quick and name in _SLOW_TO_COMPILE)]


def _devices(asked: list[str] | None) -> list[str]:
    """Raises DeviceError for one that is missing, or is the stand-in and was asked for."""
    kinds = []
    for kind in dict.fromkeys(asked or [device.kind for device in mg.devices()]):
        refusal = f"{kind} is the stand-in, which only imitates a GPU: it is not timed"
        if "stand-in" not in mg.Device(kind).name:
            kinds.append(kind)
        elif asked:
            raise mg.DeviceError(refusal)
        else:
            print(refusal, file=sys.stderr)
    return kinds


def _hardware(device: str) -> str:
    processor = platform.machine()
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        processor = subprocess.check_output(command, text=True).strip()
    elif found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
        processor = found[1]
    return f"{mg.Device(device).name}; {processor}, {platform.system()}"


def _import_seconds() -> float:
    """With bytecode, as pip installs it."""
    command = [sys.executable, "-c", _IMPORT]
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        times = [float(subprocess.check_output(command, env=settings)) for _ in range(8)]
    return statistics.median(times[1:])


def _progress(row: report.Row, seconds: float) -> str:
    cells = [
        f"{name} {'FAILED' if 'failure' in figures else report.median_and_spread(figures)}"
        for name, figures in row["engines"].items()
    ]
    return f"[{seconds:3.0f} s] {row['name']}: {', '.join(cells)}"


def _measure(run: report.Run, arguments: argparse.Namespace, save: Callable[[], object]) -> None:
    """Fill in a device's results, saving after each workload."""
    device, start = run["device"], time.monotonic()
    turns, seconds = (1, 0.05) if arguments.quick else (arguments.turns, 0.12)
    pace, engines = Pace(turns, seconds, arguments.patience), _engines(device, arguments)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Race(device, engines, Path(folder), pace)) as race,
    ):
        run.update(versions=race.versions, notes=race.notes, together=arguments.together, rows=[])
        chosen = _chosen(device, arguments)
        for row in race.run_together(chosen) if arguments.together else map(race.run, chosen):
            if row:
                run["rows"].append(row)
                print(_progress(row, time.monotonic() - start), file=sys.stderr, flush=True)
            save()
    if device == "cpu" and _is_chosen("import", arguments):
        run["import_seconds"] = _import_seconds()
    save()


def _write_report(runs: list[report.Run], folder: Path) -> None:
    parts = []
    for run in runs:
        failures = [f"- {name} failed {row}: {why}" for name, row, why in report.failures(run)]
        parts += [f"## {run['device']}", report.markdown(run), "\n".join(failures)]
    text = "\n\n".join(part for part in parts if part) + "\n"
    (folder / "results.md").write_text(text)
    print(text, flush=True)
    try:
        from .plot import plot
    except ImportError as error:
        print(f"No plot: {error}", file=sys.stderr)
    else:
        plot(runs, folder / "results.svg")


def main() -> int:
    """Returns 1 if mpsgraph itself failed a workload. A missed target is not a failure."""
    parser = _parser()
    arguments = parser.parse_args()
    try:
        devices = _devices(arguments.device)
    except mg.DeviceError as error:
        parser.error(str(error))
    names = dict.fromkeys([*(name for kind in devices for name in workloads(kind)), "import"])
    if arguments.list:
        print(*names, sep="\n")
        return 0
    for pattern in arguments.workload or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no workload is named {pattern}: see --list")
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")

    runs: list[report.Run] = []
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved = arguments.out / "results.json"
    for device in devices:
        today = datetime.date.today().isoformat()
        runs.append({"device": device, "hardware": _hardware(device), "date": today})
        _measure(runs[-1], arguments, lambda: saved.write_text(json.dumps(runs, indent=1) + "\n"))
    _write_report(runs, arguments.out)
    return int(
        any(name == OURS for run in runs for name, _, _ in report.failures(run))
        or any(note.startswith(OURS) for run in runs for note in run["notes"])
    )


if __name__ == "__main__":
    sys.exit(main())
