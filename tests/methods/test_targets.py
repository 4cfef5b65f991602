"""Accuracy does not depend on the lane width or on the processor that is compiled for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from catalogue import method
from comparing import GAPS, assert_agree, assert_matches, sweep, twin_of
from specimens import RESTRICTED

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "lanes", [16, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 8))]
)
def test_each_lane_width(lanes):
    keys = method("npg", 0.3, tau=0.2, init="random")
    results = sweep(RESTRICTED, keys, 30, seeds=17, lanes=lanes, record=GAPS)
    assert_agree(results, sweep(RESTRICTED, keys, 30, seeds=17), [*GAPS, "soft_gap"])
    assert_matches(results, 16, twin_of(results, 16, RESTRICTED, keys, 40), GAPS)


def assert_passes(environment, *selection):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection]
    done = subprocess.run(
        command, env=os.environ | environment, cwd=HERE, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


def test_a_generic_processor():
    selection = "soft_gaps_down"
    assert_passes({"NUMBA_CPU_NAME": "generic"}, "test_accuracy.py", "-k", selection)


@pytest.mark.slow
@pytest.mark.parametrize(
    "environment",
    [{"NUMBA_CPU_NAME": "generic"}, *({"FASTPG_LANES": str(n)} for n in (1, 2, 8, 16))],
    ids=lambda environment: next(iter(environment.values())),
)
def test_every_accuracy_test(environment):
    files = ["accuracy", "anchors", "contract", "extremes", "identities", "known_runs", "solvers"]
    assert_passes(environment, *(f"test_{name}.py" for name in files))
