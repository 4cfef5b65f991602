"""Shards need no communication, and merge to the bits of one process."""

import numpy as np
import pytest
from batch_tools import contents, differences, finish, parts, start, sweep, sweep_words, write_spec

import fastpg
from fastpg import cli
from fastpg.store.sources import parts_folder
from fastpg.sweep.runner import Options, Sweep
from fastpg.sweep.spec import read

MIXED = """steps = [100, 1000]
seeds = 100
[[problem]]
kind = "bandit"
actions = [5, 200]
[[problem]]
kind = "garnet"
states = [4, 20, 40]
actions = 3
gamma = 0.9
instance = 0
[method]
kind = "pg"
eta = [0.1, 1]
"""


@pytest.fixture
def spec(tmp_path):
    return write_spec(tmp_path, "steps = 1000\nseeds = 27")


@pytest.fixture
def whole(tmp_path, spec):
    assert sweep(spec, tmp_path / "whole.h5") == 0
    return tmp_path / "whole.h5"


@pytest.mark.parametrize("count", [1, 3, 9])
def test_shards_at_once_merge_to_the_same_bits(spec, whole, out, count):
    shards = [start(sweep_words(spec, out, "--shard", f"{k}/{count}")) for k in range(count)]
    assert [finish(shard) for shard in shards] == [0] * count
    assert not out.exists()
    assert np.array_equal(fastpg.load(out)["gap"], contents(whole)["gap"])
    spec.unlink()
    assert cli.main(["merge", str(out)]) == cli.main(["merge", str(out)]) == 0
    assert differences(out, whole) == []
    assert not parts_folder(out).exists()


def test_the_number_of_shards_may_change(spec, whole, out, stopping, computed):
    assert sweep(spec, out, "--shard", "1/3") == 0
    assert stopping(spec, out, "--shard", "2/5", steps_per_slice=400) > 128
    assert sweep(spec, out, "--shard", "0/2") == sweep(spec, out, "--shard", "1/2") == 0
    assert computed() == 54 * 1000
    assert cli.main(["merge", str(out)]) == 0
    assert differences(out, whole) == []


def test_shards_grow_a_result(spec, whole, out):
    assert sweep(spec, out, steps=150, seeds=10) == 0
    assert sweep(spec, out, "--shard", "0/2") == sweep(spec, out, "--shard", "1/2") == 0
    assert cli.main(["merge", str(out)]) == 0
    assert differences(out, whole) == []


def test_a_merge_with_runs_missing_names_them_and_keeps_the_parts(spec, whole, out, capsys):
    assert sweep(spec, out, "--shard", "0/2") == 0
    kept = parts(out)
    with pytest.warns(UserWarning, match="unfinished"):
        done = set(fastpg.load(out)["id"])
    missing = [each.decode() for each in contents(whole)["id"] if each.decode() not in done]
    capsys.readouterr()
    assert cli.main(["merge", str(out)]) == 1
    message = capsys.readouterr().err
    assert f"{len(missing)} of 54 runs are not finished" in message
    assert all(each in message for each in missing[:10])
    assert parts(out) == kept and not out.exists()
    assert cli.main(["status", str(out)]) == 0
    counts = f"finished {len(done)} running 0 missing {len(missing)} diverged 0"
    assert capsys.readouterr().out.split() == counts.split()


def test_merging_nothing_is_bad_input(out):
    assert cli.main(["merge", str(out)]) == cli.main(["status", str(out)]) == 2


def test_shares_are_balanced_and_the_same_on_every_processor(tmp_path, monkeypatch):
    (path := tmp_path / "mixed.toml").write_text(MIXED)
    shares, widths = [], set()
    for lanes in (2, 4, 8):
        monkeypatch.setattr("fastpg.engine.strategy.hardware_lanes", lambda lanes=lanes: lanes)
        planned = Sweep(read(path, {}), Options())
        shares.append(planned.batcher.shard_of(7))
        widths.add(planned.orders[0].blueprint.strategy.width)
    assert len(widths) == 3
    assert np.array_equal(shares[0], shares[1]) and np.array_equal(shares[0], shares[2])
    assert set(shares[0]) == set(range(7))
    loads = [sum(order.cost for order in planned.batcher.orders((k, 7))) for k in range(7)]
    assert max(loads) < 1.25 * np.mean(loads)
