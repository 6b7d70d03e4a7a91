"""Runs the case list, mpsgraph/_check/cases, on every device."""

import pytest

from mpsgraph._check import cases
from mpsgraph._check.float64 import can_widen, has_float64, needs_float64
from mpsgraph._check.references import expected_results
from mpsgraph._check.trials import verify, verify_in_float64, verify_refusal

cases.load()


def by_name(items):
    return [pytest.param(item, id=item.name) for item in items]


@pytest.mark.parametrize("case", by_name(cases.CASES))
def test_case(case, device, pytestconfig):
    if case.slow and pytestconfig.fuzz_scale == 1:
        pytest.skip("slow, so it runs only with MPSGRAPH_FUZZ above 1")
    if needs_float64(case) and not has_float64(device):
        pytest.skip("the device has no float64")
    expected = expected_results(case)
    verify(case, expected, device)
    # Unknown extents are resolved above the backends, so one device covers them.
    if device == "cpu" and case.dynamic:
        verify(case, expected, device, lambda shape: [-1] * len(shape))
    if device == "cpu" and case.any_rank:
        verify(case, expected, device, lambda shape: None)


@pytest.mark.parametrize("case", by_name(filter(can_widen, cases.CASES)))
def test_case_in_float64(case, device):
    if not has_float64(device):
        pytest.skip("the device has no float64")
    verify_in_float64(case, device)


@pytest.mark.parametrize("refusal", by_name(cases.REFUSALS))
def test_refusal(refusal, device):
    verify_refusal(refusal, device)


def test_case_names_are_unique():
    names = [case.name for case in cases.CASES]
    assert len(set(names)) == len(names), sorted(n for n in set(names) if names.count(n) > 1)
