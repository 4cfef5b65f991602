"""The package works when it is installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_the_quickstart(source, tmp_path):
    pip, target = [sys.executable, "-m", "pip"], tmp_path / "site"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", target, package)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert str(target) in run(sys.executable, "-c", "import fastpg; print(fastpg)", **options)
    spec = ROOT / "sweeps" / "quickstart.toml"
    table = run(sys.executable, "-m", "fastpg.sweep", spec, "--set", "steps=1e5", **options)
    assert "power" in table
    run(sys.executable, "-m", "fastpg", "report", "quickstart.h5", "-o", "page.html", **options)
    assert "<table" in (tmp_path / "page.html").read_text(encoding="utf-8")
