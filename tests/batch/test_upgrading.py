"""Sweeping again onto a file that an earlier version of the numerics wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from batch_tools import GOLDEN, contents, differences, sweep, write_spec

from fastpg.sweep import plan

SPEC = GOLDEN.with_suffix(".toml")


@pytest.fixture
def old(out):
    return Path(shutil.copyfile(GOLDEN, out))


@pytest.mark.parametrize("options", [[], ["--recompute"]])
def test_finished_runs_are_kept(old, capsys, options):
    assert sweep(SPEC, old, *options) == 0
    assert "4 kept, 0 continued, 0 new" in capsys.readouterr().err
    assert differences(old, GOLDEN) == []


def test_seeds_are_added_beside_them(old, capsys):
    for counts in ("4 kept, 0 continued, 4 new", "8 kept, 0 continued, 0 new"):
        assert sweep(SPEC, old, seeds=2) == 0
        assert counts in capsys.readouterr().err
    before, after = contents(GOLDEN), contents(old)
    for name in ("id", "gap", "pi", "hitting_time"):
        np.testing.assert_array_equal(after[name][::2], before[name])
    np.testing.assert_allclose(after["gap"][1::2], before["gap"], rtol=1e-10)


def test_they_are_redone_and_never_continued(old, tmp_path, capsys):
    assert sweep(SPEC, old, steps=2e4) == 2
    assert "4 runs that an earlier fastpg computed" in capsys.readouterr().err
    assert old.read_bytes() == GOLDEN.read_bytes()
    assert sweep(SPEC, old, "--recompute", steps=2e4) == 0
    assert sweep(SPEC, fresh := tmp_path / "fresh.h5", steps=2e4) == 0
    assert differences(old, fresh) == []


def test_a_short_horizon_is_not_stretched_over_an_outdated_run(tmp_path, out, monkeypatch):
    spec = write_spec(tmp_path)
    with monkeypatch.context() as earlier:
        earlier.setattr(plan, "NUMERICS", plan.NUMERICS - 1)
        assert sweep(spec, out, "--shard", "0/1", steps="100,1000") == 0
    assert sweep(spec, out, steps="100,2000") == 2
    assert sweep(spec, out, "--recompute", steps="100,2000") == 0
    assert set(contents(out)["steps"]) == {100, 2000}
