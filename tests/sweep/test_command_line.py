"""The commands as a user types them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest

import fastpg
from fastpg.cli import main

QUICKSTART = Path(__file__).parents[2] / "sweeps" / "quickstart.toml"
GARNET = '[problem]\nkind = "garnet"\nstates = 4\nactions = 3\ngamma = 0.9\n'
FILE = '[problem]\nkind = "file"\npath = "problem.npz"\ngamma = 0.9\n'
PG = '[method]\nkind = "pg"\n'
P, R = np.full((3, 2, 3), 1 / 3), np.ones((3, 2))


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


BAD = {
    "a misspelt key": (f"steps = 5\n{GARNET}{PG}etta = 1", None, ["[method]", "etta", "'eta'"]),
    "a misspelt top key": (f"steps = 5\nseed = 3\n{GARNET}{PG}", None, ["'seed'", "'seeds'"]),
    "a top key in a table": (f"{GARNET}{PG}steps = 5", None, ["steps", "above"]),
    "a key of another kind": (f"steps = 5\n{GARNET}rewards = [1]\n{PG}", None, ["rewards"]),
    "gamma = 1": (f"steps = 5\n{GARNET.replace('0.9', '1')}{PG}", None, ["gamma"]),
    "a negative eta": (f"steps = 5\n{GARNET}{PG}eta = -1", None, ["eta = -1"]),
    "a NaN eta": (f"steps = 5\n{GARNET}{PG}eta = nan", None, ["eta"]),
    "an empty axis": (f"steps = 5\n{GARNET}{PG}eta = []", None, ["eta", "empty"]),
    "fractional steps": (f"steps = 10.5\n{GARNET}{PG}", None, ["steps = 10.5"]),
    "no seeds": (f"steps = 5\nseeds = 0\n{GARNET}{PG}", None, ["seeds"]),
    "an unknown metric": (f'steps = 5\nrecord = ["grad"]\n{GARNET}{PG}', None, ["record", "grad"]),
    "a circle": (f'steps = 5\n{GARNET}{PG}eta = "tau"\ntau = "eta"', None, ["depends on itself"]),
    "code": (
        f"steps = 5\n{GARNET}{PG}eta = \"__import__('os')\"",
        None,
        ["eta", "cannot be computed"],
    ),
    "a division by zero": (f'steps = 5\n{GARNET}{PG}eta = "1/tau"', None, ["eta", "zero"]),
    "no eta": (f'steps = 5\n{GARNET}[method]\nkind = "npg"', None, ["'eta' is required"]),
    "broken TOML": (f"My sweep\nsteps = 5\n{GARNET}{PG}", None, ["TOML", "line 1"]),
    "too many runs": (f"steps = 5\nseeds = 1e6\n{GARNET}instances = 1e6\n{PG}", None, ["runs"]),
    "too many times": (f"steps = 1e12\nsave_at = {{ every = 1 }}\n{GARNET}{PG}", None, ["save_at"]),
    "a missing file": (f"steps = 5\n{FILE}{PG}", None, ["problem.npz"]),
    "a bad row": (
        f"steps = 5\n{FILE}{PG}",
        (changed(P, (2, 1, 0), 0.5), R),
        ["state 2", "action 1"],
    ),
    "a NaN reward": (
        f"steps = 5\n{FILE}{PG}",
        (P, changed(R, (1, 0), np.nan)),
        ["state 1", "action 0"],
    ),
    "a wrong shape": (f"steps = 5\n{FILE}{PG}", (P, np.ones((4, 5))), ["shape"]),
    "an ambiguous layout": (f"steps = 5\n{FILE}{PG}", (np.full((2, 2, 2), 0.5), R[:2]), ["layout"]),
    "theory on large rewards": (f"steps = 5\n{FILE}{PG}", (P, 5 * R), ["theory", "rescale"]),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_exits_with_2_and_names_the_cause(case, tmp_path, capsys):
    text, arrays, words = BAD[case]
    (tmp_path / "spec.toml").write_text(text)
    if arrays:
        np.savez(tmp_path / "problem.npz", P=arrays[0], r=arrays[1])
    before = set(tmp_path.iterdir())
    assert main(["sweep", str(tmp_path / "spec.toml"), "-o", str(tmp_path / "out.h5")]) == 2
    output, message = capsys.readouterr()
    assert [word for word in words if word not in message] == []
    assert (output, set(tmp_path.iterdir())) == ("", before)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quickstart")
    command = [sys.executable, "-m", "fastpg.sweep", str(QUICKSTART)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return folder / "quickstart.h5", done.stdout


def test_the_quickstart_shows_both_laws(quickstart, tmp_path):
    path, table = quickstart
    assert "power" in table and "geometric" in table
    assert main(["fit", str(path), "--csv", str(tmp_path / "fits.csv")]) == 0
    fits = pandas.read_csv(tmp_path / "fits.csv")
    plain, soft = fits[:64], fits[64:]
    assert plain.exponent.median() == pytest.approx(-1, abs=0.01)
    assert plain.constant.median() == pytest.approx(19 / (20 * 0.4), rel=0.05)
    assert (soft.law == "geometric").mean() > 0.9


def test_the_analysis_commands_work_from_the_file(quickstart, tmp_path, capsys):
    path = str(quickstart[0])
    assert main(["check", path]) == 0
    assert main(["fit", path, "--where", "tau=0.2"]) == 0
    assert "power" not in capsys.readouterr().out.split("geometric")[1].split("\n")[0]
    assert main(["plot", path, "-o", str(tmp_path / "f.pdf"), "--where", "tau=0"]) == 0
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert main(["fit", path, "--where", "tau=9"]) == 2
    assert main(["fit", path, "--csv", path]) == 2
    assert main(["fit", str(tmp_path / "nothing.h5")]) == 2
    assert len(fastpg.load(path).runs) == 128


def test_list_names_every_kind(capsys):
    assert main(["list"]) == 0
    text = capsys.readouterr().out
    words = ["garnet", "branching", "nesterov", "log_armijo", "g_design", "escort", "optimal_prob"]
    assert [word for word in words if word not in text] == []


def imported_by(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", "-m", "fastpg", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_and_warm_sweeps_import_nothing_heavy(quickstart, tmp_path):
    text, modules = imported_by("--help")
    assert "sweep" in text and not modules & {"numba", "numpy"}
    assert imported_by("--version")[0].strip() == f"fastpg {fastpg.__version__}"
    _, modules = imported_by("sweep", str(QUICKSTART), "--set", "steps=10", cwd=tmp_path)
    assert "h5py" in modules and not modules & {"numba", "scipy", "matplotlib"}
