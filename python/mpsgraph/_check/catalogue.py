"""Every check, by name."""

from __future__ import annotations

from functools import partial

from . import cases, custom_kernels, modes, workloads
from .compare import Check
from .trials import verify_refusal, verify_with_what_is_installed


def name_of(case: cases.Case) -> str:
    """Such as `op/exp/float16` for the case `exp-float16`. The type is its first input's."""
    if case.name.startswith("trap-"):
        return f"report/{case.name.removeprefix('trap-')}"
    if case.order:
        return f"gradient/{case.name.removeprefix('gradient-')}"
    dtype = case.inputs[0].dtype.name if case.inputs else "float32"
    name = f"{case.name.removesuffix(f'-{dtype}')}/{dtype}"
    return name.replace("-", "/", 1) if name.startswith("question-") else f"op/{name}"


def all_checks() -> dict[str, Check]:
    """Listing them touches no device."""
    cases.load()
    # Memory is watched first, before a leak could hide in what large cases have freed.
    checks = dict([*workloads.checks(), *modes.checks(), *custom_kernels.checks()])
    for case in cases.CASES:
        checks[name_of(case)] = partial(verify_with_what_is_installed, case)
    for refusal in cases.REFUSALS:
        if refusal.at_run:
            checks[f"error/{refusal.name}"] = partial(verify_refusal, refusal)
    return checks
