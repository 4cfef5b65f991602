"""The same sweep on a real Dask scheduler with two worker processes, all on loopback."""

import json
import os
import subprocess
import sys

import pytest
from batch_tools import (
    OWN_RULE,
    RULES,
    differences,
    finish,
    parts,
    start,
    sweep,
    sweep_words,
    wait_for,
    write_problem,
    write_spec,
)

from fastpg.errors import InputError
from fastpg.sweep import workers

distributed = pytest.importorskip("distributed")
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the workers' processes."""
    (elsewhere := tmp_path / "elsewhere").mkdir()
    described, processes = elsewhere / "scheduler.json", []

    def launch(*words):
        command = [sys.executable, "-m", "dask", *words, *LOCAL, "--scheduler-file", described]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(elsewhere)}
        with open(elsewhere / "log", "a") as log:
            processes.append(subprocess.Popen(command, cwd=elsewhere, env=environment, stderr=log))

    try:
        launch("scheduler", "--port", "0")
        for k in (1, 2):
            launch("worker", "--nthreads", "1", "--no-nanny", "--name", f"worker-{k}")
        wait_for(lambda: described.exists() and described.read_text().endswith("}"))
        yield json.loads(described.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_worker_is_killed_midway(tmp_path, out, cluster):
    (address, processes), home = cluster, tmp_path / "home"
    problem = 'kind = "file"\npath = "mdp.npz"'
    spec = write_spec(home, "steps = 5e5\nseeds = 32", problem, OWN_RULE + '\ninit = "random"')
    (home / "rules.py").write_text(RULES)
    write_problem(home / "mdp.npz")
    assert sweep(spec, tmp_path / "local.h5") == 0
    log, settings = tmp_path / "log", {"FASTPG_COMMIT_SECONDS": "0.1"}
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=60)
        process = start(sweep_words(spec, out, "--scheduler", address), settings, log)
        wait_for(lambda: log.exists() and "64 new" in log.read_text())
        home.rename(tmp_path / "gone")  # as on a cluster with no shared files
        wait_for(
            lambda: not process.is_alive() or (parts(out) and all(client.processing().values()))
        )
        assert not out.exists()
        processes[1].kill()
        assert finish(process) == 0, log.read_text()
        assert len(client.nthreads()) == 1
    assert differences(out, tmp_path / "local.h5") == []


def test_a_worker_with_another_version_refuses():
    with pytest.raises(InputError, match="a Dask worker has fastpg"):
        workers._advance_remotely(0, None, 1.0, "0.0.0 (numerics 0)")
