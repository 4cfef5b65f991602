"""Bad disks, damaged files and competing processes: a clear message or a clean recovery."""

import os
import random
import resource
import shlex
import shutil
import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pytest
import xarray
from batch_tools import (
    HURRIED,
    contents,
    differences,
    finish,
    parts,
    start,
    sweep,
    sweep_words,
    write_spec,
)

import fastpg
from fastpg import cli
from fastpg.store.sources import parts_folder


@pytest.fixture
def spec(tmp_path):
    return write_spec(tmp_path)


@pytest.fixture
def fresh(tmp_path, spec):
    assert sweep(spec, tmp_path / "fresh.h5") == 0
    return tmp_path / "fresh.h5"


def with_own_mounts(script, folder):
    """Run a script whose mounts only it can see. `fastpg` is the command line there."""
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    probe = [*private, "mount", "-t", "tmpfs", "none", folder]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs privileges")
    script = f'fastpg() {{ {shlex.quote(sys.executable)} -m fastpg "$@" >/dev/null; }}\n{script}'
    return subprocess.run([*private, "bash", "-c", script], cwd=folder, capture_output=True)


def test_a_full_disk_and_a_read_only_folder(tmp_path, spec, fresh):
    assert sweep(spec, tmp_path / "large.h5", seeds=200) == 0
    done = with_own_mounts(
        """mkdir disk; mount -t tmpfs -o size=500k none disk; cp fresh.h5 disk/out.h5
        grow() { fastpg sweep spec.toml -o disk/out.h5 --set seeds=200; echo $?; }
        grow; cmp fresh.h5 disk/out.h5 && ls disk/out.h5.parts
        mount -o remount,ro disk
        grow; cmp fresh.h5 disk/out.h5 && echo intact
        mount -o remount,rw,size=20m disk
        grow; cp disk/out.h5 grown.h5""",
        tmp_path,
    )
    assert done.stdout.decode().split() == ["1", "manifest.h5", "1", "intact", "0"]
    assert b"No space left on device. Earlier results are intact" in done.stderr
    assert b"Read-only file system. Earlier results are intact" in done.stderr
    assert b"Traceback" not in done.stderr
    assert differences(tmp_path / "grown.h5", tmp_path / "large.h5") == []


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("points", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_a_write_may_fail_at_any_offset(tmp_path, spec, fresh, out, points):
    """A limit on the size of files fails a write as a quota does, and needs no privileges."""
    assert sweep(spec, out, steps=10) == 0
    before = out.read_bytes()
    for size in np.linspace(1000, fresh.stat().st_size - 1000, points, dtype=int).tolist():
        log = tmp_path / f"log-{size}"
        assert (
            finish(start(sweep_words(spec, out), log=log, before=partial(limit_files, size))) == 1
        )
        assert "File too large. Earlier results are intact" in log.read_text()
        assert out.read_bytes() == before
        assert not list(parts_folder(out).glob("*.tmp"))
    assert parts(out), "work that only the merge had no room for is kept"
    assert cli.main(["merge", str(out)]) == 0
    assert differences(out, fresh) == []


def spoil_a_gap(part):
    with h5py.File(part, "r") as file:
        offset = file["gap"].id.get_chunk_info(0).byte_offset + 100
    content = bytearray(part.read_bytes())
    content[offset] ^= 1
    part.write_bytes(content)


DAMAGE = {
    "truncated": lambda part: os.truncate(part, part.stat().st_size // 2),
    "empty": lambda part: os.truncate(part, 0),
    "one bit": spoil_a_gap,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_only_a_damaged_part_is_computed_again(spec, fresh, out, capsys, computed, damage):
    assert sweep(spec, out, "--shard", "0/2") == sweep(spec, out, "--shard", "1/2") == 0
    DAMAGE[damage](parts(out)[0])
    assert cli.main(["merge", str(out)]) == 1
    assert "is damaged" in capsys.readouterr().err
    computed()
    assert sweep(spec, out) == 0
    assert computed() == 8 * 1000
    assert differences(out, fresh) == []
    assert not parts_folder(out).exists()


@pytest.mark.parametrize("trials", [5, pytest.param(300, marks=pytest.mark.slow)])
def test_any_flipped_byte_of_a_part_is_harmless(tmp_path, spec, fresh, out, trials):
    assert sweep(spec, out, "--shard", "0/1") == 0
    (part,), rng = parts(out), random.Random(0)
    content = part.read_bytes()
    for _ in range(trials):
        spoilt = bytearray(content)
        spoilt[rng.choice(np.flatnonzero(spoilt))] ^= 1 << rng.randrange(8)
        part.parent.mkdir(exist_ok=True)
        part.write_bytes(spoilt)
        assert sweep(spec, out) == 0
        assert differences(out, fresh) == []
        out.unlink()


def test_a_damaged_manifest_is_restored(spec, fresh, out, capsys):
    assert sweep(spec, out, "--shard", "0/1") == 0
    os.truncate(parts_folder(out) / "manifest.h5", 900)
    assert cli.main(["merge", str(out)]) == 1
    assert "run the sweep again" in capsys.readouterr().err
    assert sweep(spec, out) == 0
    assert differences(out, fresh) == []


def test_a_damaged_result_is_named_and_left_alone(spec, fresh, capsys):
    spoil_a_gap(fresh)
    before, _ = fresh.read_bytes(), capsys.readouterr()
    assert sweep(spec, fresh, steps=2000) == cli.main(["fit", str(fresh)]) == 1
    said = capsys.readouterr().err
    assert f"cannot read {fresh}" in said and f"{fresh} is damaged" in said
    assert fresh.read_bytes() == before


def test_a_notebook_may_hold_the_result_open(spec, fresh, out):
    assert sweep(spec, out, steps=100) == 0
    before = contents(out)["gap"]
    with h5py.File(out, "r") as file, xarray.open_dataset(out) as data:
        results = fastpg.load(out)
        assert sweep(spec, out, steps=500) == 0
        assert finish(start(sweep_words(spec, out))) == 0
        for held in (file, data, results):
            assert np.array_equal(held["gap"], before)
        assert differences(out, fresh) == []


@pytest.mark.parametrize("count", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_processes_share_a_cold_then_a_damaged_cache(tmp_path, spec, fresh, count):
    settings = {"FASTPG_CACHE": str(tmp_path / "cache")}
    outs = [tmp_path / f"{k}.h5" for k in range(count + 1)]
    processes = [start(sweep_words(spec, out), settings) for out in outs[1:]]
    assert [finish(process) for process in processes] == [0] * count
    (kernel,) = (tmp_path / "cache").iterdir()
    os.truncate(kernel, kernel.stat().st_size // 2)
    assert finish(start(sweep_words(spec, outs[0]), settings)) == 0
    assert [differences(out, fresh) for out in outs] == [[]] * len(outs)


def test_an_unwritable_cache_only_costs_time(spec, fresh, out):
    assert finish(start(sweep_words(spec, out), {"FASTPG_CACHE": str(spec / "cache")})) == 0
    assert differences(out, fresh) == []


@pytest.mark.parametrize("repeats", [1, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("options", [[], ["--shard", "0/1"]], ids=["output", "shard"])
def test_two_processes_on_the_same_work(tmp_path, out, options, repeats):
    spec, log = write_spec(tmp_path, "steps = 1e5\nseeds = 48"), tmp_path / "log"
    assert sweep(spec, tmp_path / "fresh.h5") == 0
    for _ in range(repeats):
        twins = [start(sweep_words(spec, out, *options), HURRIED, log) for _ in range(2)]
        assert [finish(each) for each in twins] == [0, 0], log.read_text()
        assert cli.main(["merge", str(out)]) == 0
        assert differences(out, tmp_path / "fresh.h5") == []
        assert not parts(out)
        out.unlink()


def test_two_different_sweeps_on_one_output_never_mix(tmp_path, spec, fresh, out, capsys):
    from fastpg.errors import StoreError
    from fastpg.sweep.runner import Options, Sweep
    from fastpg.sweep.spec import read

    late = Sweep(read(spec, {"eta": [0.2, 0.3]}), Options(out))
    assert sweep(spec, out) == 0
    with pytest.raises(StoreError, match="another sweep"):
        late.run()
    assert differences(out, fresh) == []
    assert parts(out)
