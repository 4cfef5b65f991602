"""The manual's examples run as written, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

import fastpg
from fastpg.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```(python|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A Python block that opens with a file's name is that file. A spec runs for a few steps."""
    monkeypatch.chdir(tmp_path)
    for folder in ("data", "sweeps"):
        shutil.copytree(ROOT / folder, folder)
    fastpg.run("sweeps/quickstart.toml", steps=1000, out="quickstart.h5")
    names = {}
    for k, (language, code) in enumerate(examples(page)):
        if language == "python":
            named = re.match(r"# (\w+\.py)\n", code)
            path = tmp_path / (named[1] if named else f"example_{k}.py")
            path.write_text(code, "utf-8")
            exec(compile(code, str(path), "exec"), names)
        else:
            code += '\n[method]\nkind = "npg"\neta = 0.1' * ("method]" not in code)
            code += '\n[problem]\nkind = "bandit"\nactions = 20' * ("problem]" not in code)
            Path(f"spec_{k}.toml").write_text(code, "utf-8")
            assert main(["sweep", f"spec_{k}.toml", "--set", "steps=100"]) == 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
