"""On the stand-in, the checks of `mpsgraph check` send every selector that the backend can send."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import mpsgraph as mg
from mpsgraph._check import catalogue, report, select
from mpsgraph._check.compare import Skipped

ROOT = Path(__file__).parents[2]

# These are enough, so they run first. The others run only for as long as a selector is missing.
FIRST = """
mode/* gradient/avg_pool2d-float16-2 gradient/avg_pool3d-float32-1 gradient/conv2d-float32-8
gradient/conv_transpose2d-float32-3 gradient/conv_transpose3d-float32-1
gradient/grid_sample-float32-12 gradient/max_unpool-3 gradient/norm-extremes-complex64
gradient/pixel_unshuffle-int8-1 gradient/scans-gradients op/adam/float32
op/attention-with-negligible-dropout/bfloat16 op/binary-functions/float32
op/cond-passes-values-False/bool op/conv_transpose2d-float16-1/float16
op/cross_entropy-float16-2/float16 op/dequantize/uint8 op/edge-unary-()/float32
op/erf-specials/float32 op/fft-backward/float32 op/grid_sample-float16-1/float16 op/gru/bfloat16
op/interpolate-float16-5/float16 op/leaky_relu-float32-3/float32 op/lstm-2/float32
op/non_max_suppression-5/float32 op/nonzero/complex64 op/one_hot-float16/uint8
op/rearranged/bfloat16 op/reduce-uint64--1/uint64 op/rnn/bfloat16 op/sgd/float32 op/shifts/uint64
op/sort-large/float32 op/sparse_matmul/bfloat16 op/unary/int32 op/unfold-float16-1/float16
report/b135-batch-norm-gradients report/b136-stencil report/b139-scores-past-float16
report/b31-b58-b59-b60-b61-b66-windows
""".split()  # noqa: SIM905
# Sent only by macOS 14, or to a GPU that lacks `dispatchThreads:`.
ONLY_ON_AN_OLD_MAC = {
    "reverseSquareRootWithTensor:name:",
    "dispatchThreadgroups:threadsPerThreadgroup:",
}
FIRST_ON_AN_OLD_MAC = ["op/rsqrt/*", "op/kernel/float32"]


def selectors_in_the_source():
    """Those with arguments. The others read properties, or end what one of these began."""
    sent_by = runpy.run_path(str(ROOT / "scripts" / "selectors"))["selectors_sent"]
    methods = json.loads((ROOT / "tests" / "apple" / "api.json").read_text())["methods"]
    files = [path for path in (ROOT / "csrc" / "metal").rglob("*") if path.suffix in (".h", ".mm")]
    sent = {selector for path in files for selector in sent_by(path.read_text())}
    return sent & {method["selector"] for method in methods}


def never_sent(wanted, first):
    from standin import control

    checks, names = catalogue.all_checks(), select([])
    for name in dict.fromkeys(report.matching(names, first) + names):
        if not (wanted := wanted - set(control.selectors())):
            break
        with contextlib.suppress(Skipped):
            checks[name](mg.Device("metal"))
    return wanted - set(control.selectors())


@pytest.mark.skipif("STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run")
@pytest.mark.parametrize("macos", ["14", "26"])
def test_every_selector_is_sent(macos, device):
    if device != "metal":
        pytest.skip("only Metal has selectors")
    done = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | {"STANDIN_MACOS": macos},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "never sent: []\n"), done.stderr


def main():
    from standin import control

    sys.modules.update(torch=None, scipy=None)  # as for a user who has neither
    selectors = selectors_in_the_source()
    assert selectors > ONLY_ON_AN_OLD_MAC and len(selectors) > 150
    if os.environ["STANDIN_MACOS"] == "14":
        with control.old_gpu():
            missing = never_sent(ONLY_ON_AN_OLD_MAC, FIRST_ON_AN_OLD_MAC)
    else:
        missing = never_sent(selectors - ONLY_ON_AN_OLD_MAC, FIRST)
    print(f"never sent: {sorted(missing)}")


if __name__ == "__main__":
    main()
