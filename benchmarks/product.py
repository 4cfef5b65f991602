"""fastpg, driven and timed through the two interfaces that its users have."""

import json
import tempfile
from functools import partial
from pathlib import Path

import fastpg
from benchmarks import machine

REPEATS = 3
PATIENCE = 3.0
"""Seconds after which a long measurement settles for the best of two."""


def run(problem, method, runs, steps, jobs=1, **keys):
    """`fastpg.run`, from the tables of a spec."""
    return fastpg.run(
        [built(fastpg.Problem, table) for table in listed(problem)],
        [built(fastpg.Method, table) for table in listed(method)],
        steps=steps,
        seeds=runs,
        jobs=jobs,
        **keys,
    )


def listed(tables):
    return tables if isinstance(tables, list) else [tables]


def built(kind, table):
    return kind(table["kind"], **{key: value for key, value in table.items() if key != "kind"})


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def sweep(problem, method, runs, steps, *options, out=None):
    """`python -m fastpg.sweep`, into a new file."""
    spec = {"steps": steps, "seeds": runs, "problem": problem, "method": method}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.toml")
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in spec.items()))
        return machine.python("-m", "fastpg.sweep", path, "-o", out or f"{path}.h5", *options)


def best(*measurements):
    """The least seconds of each measurement. They take turns, so a slow spell meets them all."""
    rounds = []
    while len(rounds) < 2 or (len(rounds) < REPEATS and sum(map(sum, rounds)) < PATIENCE):
        rounds.append([measure() for measure in measurements])
    return [min(times) for times in zip(*rounds, strict=True)]


def first_horizon(steps):
    """The shorter of the two horizons."""
    return max(2, steps // 100)


def step_time(problem, method, runs, steps, via="python"):
    """Nanoseconds per step per run, on a warm cache."""
    work = problem, method, runs

    def seconds(horizon):
        if via == "cli":
            return sweep(*work, horizon, "--jobs", 1).seconds
        return machine.timed(run, *work, horizon)

    if via == "call":
        return 1e9 * best(partial(seconds, steps))[0] / (steps * runs)
    first = first_horizon(steps)
    short, long = best(partial(seconds, first), partial(seconds, steps))
    return 1e9 * (long - short) / ((steps - first) * runs)
