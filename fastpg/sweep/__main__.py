"""python -m fastpg.sweep SPEC.toml"""

import sys

from fastpg.cli import main

sys.exit(main(["sweep", *sys.argv[1:]]))
