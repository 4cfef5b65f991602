"""Redraw the gallery by running the commands that docs/gallery.md shows.

    python docs/figures/regenerate.py [SWEEP ...]

Result files go to a temporary folder, and the figures land beside this script.
"""

import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

from fastpg import cli

FIGURES = Path(__file__).resolve().parent
ROOT = FIGURES.parents[1]


def commands() -> dict[str, list[list[str]]]:
    """The arguments of each of the gallery's commands, under the name of the sweep they use."""
    page = (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```sh\n(fastpg sweep .*?)```", page, re.DOTALL)
    lines = [[shlex.split(line)[1:] for line in block.splitlines()] for block in blocks]
    return {Path(block[0][1]).stem: block for block in lines}


def draw(names: list[str]) -> None:
    """Run the named sweeps' commands in the current folder, and copy their figures here."""
    for name in names:
        for arguments in commands()[name]:
            print("$ fastpg", shlex.join(arguments), flush=True)
            if status := cli.main(arguments):
                sys.exit(status)
    for path in Path().glob("*.png"):
        # A palette makes the files much smaller.
        with Image.open(path) as image:
            image.convert("RGB").quantize(256).save(FIGURES / path.name, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "sweeps", "sweeps")
        draw(sys.argv[1:] or list(commands()))


if __name__ == "__main__":
    main()
