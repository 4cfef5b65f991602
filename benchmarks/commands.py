"""Whole commands, as a user meets them: start-up time and peak memory.

`scale` below 1 shrinks the work, to try the harness itself.
"""

import os
import re
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import machine, product
from benchmarks.cells import bandit, dense, method, sparse
from benchmarks.tables import verdict

PG = method("pg", 0.4)
ONE_RUN = partial(product.sweep, bandit(20), PG, 1, 100)
IMPORTS = "import numba, h5py, joblib"


def cache_bytecode():
    """Give children compiled modules, as pip leaves them. Slow imports would flatter the ratios."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(Path(__file__).with_name("__pycache__"))
    machine.python("-c", f"import {', '.join(machine.PRELOADED)}")
    with machine.cold_cache():
        ONE_RUN()


def many_runs(scale):
    return product.sweep(bandit(20), PG, int(scale * 1e5), 100)


def against(name, seconds, base, base_seconds, most):
    ratio = seconds / base_seconds
    row = {"Task": name, "Seconds": seconds, "Against": base, "Ratio": ratio}
    return row | {"Target": verdict(ratio, most=most)}


def start_up(scale):
    with machine.cold_cache():
        cold = ONE_RUN().seconds
        imports, warm = product.best(
            lambda: machine.python("-c", IMPORTS).seconds, lambda: ONE_RUN().seconds
        )
        yield {"Task": f"`{IMPORTS}`", "Seconds": imports}
        yield against("One run, warm cache", warm, "the import", imports, 4)
        yield against("Compiling `pg` for a bandit", cold - warm, "the import", imports, 10)
        cold, again = (product.sweep(dense(10, 5), PG, 8, 100).seconds for _ in range(2))
        yield against("Compiling `pg` for a 10x5 MDP", cold - again, "the import", imports, 10)
        (many,) = product.best(lambda: many_runs(scale).seconds)
        yield against("100,000 runs of 100 steps", many, "one run", warm, 10)
        yield help_row()
        yield fit_row(scale)


def help_row():
    usage = machine.python("-X", "importtime", "-m", "fastpg", "--help")
    outcome = "**missed**" if re.search(r"\| +numba$", usage.errors, re.MULTILINE) else "met"
    return {"Task": "`fastpg --help`", "Seconds": usage.seconds, "Target": f"no Numba: {outcome}"}


def fit_row(scale):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "many.h5")
        product.sweep(bandit(3), PG, int(scale * 1e5), 10**4, out=out)
        seconds = machine.python("-m", "fastpg", "fit", out).seconds
    task = "`fastpg fit` on 100,000 runs of 10,000 steps"
    return {"Task": task, "Seconds": seconds, "Target": verdict(seconds, most=60, unit=" s")}


def memory(scale):
    with machine.cold_cache():
        work = partial(product.sweep, bandit(20), PG, 16)
        work(100)
        least = work(10**3).megabytes
        yield {"Sweep": "16 runs of 1,000 steps", "Peak MB": least}
        for steps in (int(scale * 1e5), int(scale * 1e7)):
            peak = work(steps).megabytes
            target = verdict(peak, most=1.1 * least, unit=" MB")
            yield {"Sweep": f"16 runs of {steps:,} steps", "Peak MB": peak, "Target": target}
        peak = many_runs(scale).megabytes
        target = verdict(peak, most=1000, unit=" MB")
        yield {"Sweep": "100,000 runs of 100 steps", "Peak MB": peak, "Target": target}


def sparse_memory(scale):
    """Memory beyond that of a 2,000-state problem, and time, each per non-zero of P."""
    steps, first = 600, None
    with machine.cold_cache():
        product.sweep(sparse(2000), PG, 1, 2)
        empty = product.sweep(sparse(2000), PG, 1, 2)
        for states in (int(scale * size) for size in (25_000, 50_000, 100_000)):
            work = partial(product.sweep, sparse(states), PG, 1)
            short, long, entries = work(2, "--jobs", 1), work(steps, "--jobs", 1), 15 * states
            step = 1e9 * (long.seconds - short.seconds) / (steps - 2)
            first = first or step / entries
            yield {
                "States": states,
                "Non-zeros": entries,
                "Set-up s": short.seconds,
                "ms per step": step / 1e6,
                "ns per non-zero": step / entries,
                "Time target": verdict(step / entries, most=2 * first, unit=" ns"),
                "Peak MB": long.megabytes,
                "Added bytes per non-zero": 1e6 * (long.megabytes - empty.megabytes) / entries,
                "Memory target": verdict(long.megabytes, most=2000, unit=" MB"),
            }
