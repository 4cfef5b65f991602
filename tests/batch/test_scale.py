"""Memory, file size and the number of files, for many runs and for many steps."""

import re
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from batch_tools import HURRIED, apply, differences, parts, sweep, sweep_words, write_spec

from fastpg import cli
from fastpg.store import parts as store_parts
from fastpg.store.sources import parts_folder

MEASURED = """
import pathlib, re, sys, time
from fastpg.cli import main
status = main(sys.argv[1:])
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(1024 * int(peak), time.process_time())
sys.exit(status)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")


def measure(words, out):
    """A command's peak memory in bytes, its processor time, and the most files that it had."""
    with open(log := out.with_suffix(".log"), "w") as file:
        process, files = subprocess.Popen([sys.executable, "-c", MEASURED, *words], stdout=file), 0
    while process.poll() is None:
        files = max(files, len(list(parts_folder(out).parent.glob("*.parts/part-*.h5"))))
        time.sleep(0.05)
    assert process.returncode == 0
    memory, seconds = map(float, log.read_text().split()[-2:])
    print(*words[:1], *words[4:], f"{memory / 1e6:.0f} MB, {seconds:.1f} s, {files} files")
    return memory, seconds, files


def estimates(capsys, spec, out):
    """The memory and the file size that --dry-run gives, in bytes."""
    capsys.readouterr()
    assert sweep(spec, out, "--dry-run", "--jobs", 2) == 0
    said = re.findall(r"about ([\d,.]+) MB", capsys.readouterr().out)
    return [1e6 * float(each.replace(",", "")) for each in said]


GARNET = 'kind = "garnet"\nactions = 5\ngamma = 0.9\nstates = '
SIZES = [
    pytest.param("steps = 100\nseeds = 5e4", 'kind = "bandit"\nactions = 10', id="1e5 runs"),
    *(
        pytest.param(top, problem, id=name, marks=pytest.mark.slow)
        for name, top, problem in [
            ("policies", 'steps = 1000\nseeds = 1000\nrecord = ["pi"]', GARNET + "10"),
            ("every step", "steps = 1e5\nseeds = 32\nsave_at = { every = 1 }", GARNET + "4"),
            ("dense", "steps = 10\nseeds = 8", GARNET + "500"),
            ("iterative", "steps = 10\nseeds = 2000", GARNET + "25"),
            ("sparse", "steps = 10\nseeds = 2", GARNET + "20000\nbranching = 3"),
        ]
    ),
]


@pytest.mark.parametrize(("top", "problem"), SIZES)
def test_the_dry_run_is_roughly_right(tmp_path, out, capsys, top, problem):
    spec = write_spec(tmp_path, top, problem)
    memory, size = estimates(capsys, spec, out)
    peak, _, _ = measure(sweep_words(spec, out, "--jobs", 2), out)
    print(f"estimated {memory / 1e6:.0f} MB; file {size / 1e6} for {out.stat().st_size / 1e6} MB")
    assert peak < 1e9
    assert 0.5 < memory / peak < 2
    assert 0.5 < size / out.stat().st_size < 2


def test_memory_does_not_grow_with_steps(tmp_path, out):
    spec = write_spec(tmp_path, "steps = 1e4\nseeds = 8")
    assert sweep(spec, out, steps=10) == 0  # compiling takes more memory than running
    short, long = (measure(sweep_words(spec, out, steps=n), out)[0] for n in (1e4, 1e7))
    assert long < short + 1e7


def test_a_shard_keeps_few_files(tmp_path, out, monkeypatch):
    spec, counts = write_spec(tmp_path, "steps = 100\nseeds = 160"), []
    assert sweep(spec, tmp_path / "whole.h5") == 0

    def commit(self, pending, original=store_parts.PartWriter.commit):
        for block in pending:
            original(self, [block])
            counts.append(len(parts(out)))

    apply(HURRIED | {"fastpg.sweep.batching.TASK_NANOSECONDS": 1}, monkeypatch)
    monkeypatch.setattr(store_parts.PartWriter, "commit", commit)
    assert sweep(spec, out, "--shard", "0/1", "--jobs", 1) == 0
    assert len(counts) >= 20 and max(counts) <= 3
    assert cli.main(["merge", str(out)]) == 0
    assert differences(out, tmp_path / "whole.h5") == []


@pytest.mark.slow
def test_a_million_short_runs(tmp_path):
    """Planned, run as a shard and resumed, merged, run again, and grown."""
    spec, totals = write_spec(tmp_path, "steps = 100"), {}
    assert sweep(spec, tmp_path / "warm.h5", seeds=8) == 0
    for runs in (250_000, 1_000_000):
        out = tmp_path / f"{runs}.h5"
        same = sweep_words(spec, out, "--jobs", 2, seeds=runs // 2)
        stages = [[*same, "--dry-run"], [*same, "--shard", "0/2"], [*same, "--shard", "0/1"]]
        stages += [["merge", str(out)], same, [*same, "--set=steps=110"]]
        memory, seconds, files = np.transpose([measure(words, out) for words in stages])
        totals[runs] = seconds.sum()
        assert memory.max() < 2e9
        assert files.max() < 20 + out.stat().st_size / 2**24
        with h5py.File(out, "r") as file:
            assert file["t"][-1] == 110 and len(file["id"]) == runs
            assert np.all(file["gap"][:, -1] < file["gap"][:, 0])
        out.unlink()
    assert totals[1_000_000] < 1.5 * 4 * totals[250_000]
