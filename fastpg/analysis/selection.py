"""`where` and `best`: which runs an analysis looks at."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastpg.analysis.runs import SPEC_TEXT, Columns, Runs, text
from fastpg.errors import InputError, suggest

Where = Mapping[str, Any] | None

RUN_KEYS = ("id", "seed", "instance", "group", "status", "unique_optimum", *SPEC_TEXT.values())
ALIASES = {"method.kind": "method", "problem.kind": "problem", "kind": "method", "seeds": "seed"}
PRINTED = 1e-4
"""A number copied from a printed table is this close to the stored one."""
MOST_NOTES = 12


def column_name(key: str, known: list[str]) -> str:
    """The column that a user's key, such as `method.eta`, stands for."""
    name = str(key).strip().lower()
    name = ALIASES.get(name, name).removeprefix("method.").removeprefix("problem.")
    name = name.removesuffix(".kind")
    if name not in known:
        raise InputError(f"unknown key '{key}'; {suggest(name, known)}")
    return name


def swept(runs: Runs, key: str, option: str) -> str:
    """The parameter that `key` names, which must take several values."""
    name = column_name(key, runs.parameters)
    if not runs.telling([name]):
        varying = ", ".join(other for other in runs.parameters if runs.telling([other]))
        raise InputError(f"{option}: '{name}' has one value here; swept: {varying or 'nothing'}")
    return name


def _plain(value: Any) -> str:
    return "".join(str(value).split()).strip("\"'").casefold()


def _equal(column: np.ndarray, value: Any) -> np.ndarray:
    """Where a column holds `value`: exactly if it can, else up to letter case or rounding."""
    index, distinct = pd.factorize(column, use_na_sentinel=False)
    tests = []
    if column.dtype == object:
        tests = [distinct == str(value), np.array([_plain(v) == _plain(value) for v in distinct])]
    number = pd.to_numeric(np.array([_plain(value)], object), errors="coerce")[0]
    numbers = pd.to_numeric(distinct, errors="coerce")
    tests.append(numbers == number)
    if column.dtype.kind != "i":
        tests.append(np.isclose(numbers, number, rtol=PRINTED, atol=0))
    return next((test for test in tests if test.any()), tests[0])[index]


def _matches(runs: Runs, name: str, wanted: Any) -> np.ndarray:
    sources = [runs[key] for key in {name, SPEC_TEXT.get(name, name)}]
    several = isinstance(wanted, list | tuple | set | range | np.ndarray)
    values = [wanted, *wanted] if several else [wanted]
    found = np.any([_equal(source, value) for source in sources for value in values], axis=0)
    if not found.any():
        present = [text(value) for value in pd.unique(runs.said(name))[:11]]
        shown = ", ".join(present[:10]) + (", ..." if len(present) > 10 else "")
        raise InputError(f"where: no run has {name} = {wanted}; the values are {shown}")
    return found


def area(runs: Runs, metric: str) -> np.ndarray:
    """The mean of the metric over 1..steps, by the trapezoid rule on the saved times."""

    def of(block: Runs) -> np.ndarray:
        curves = block[metric]
        strips = (curves[:, 1:] + curves[:, :-1]) / 2 * np.diff(block.t)
        return np.nansum(strips, axis=1) / np.maximum(block["steps"] - 1, 1)

    areas = np.concatenate([of(block) for block in runs.blocks()])
    return np.where(np.isnan(runs.final(metric)), np.nan, areas)


def hitting_time(runs: Runs, metric: str | None) -> tuple[np.ndarray, str]:
    """The time to the metric's hardest target, infinite if never; and that target in words."""
    if "hitting_time" not in runs or not len(runs.columns["target"]):
        raise InputError("no hitting times were recorded; add targets = [...] to the spec")
    metrics, targets = np.asarray(runs.columns["target_metric"]), runs.columns["target"]
    name = metrics[0] if metric is None else str(metric).strip().lower()
    if not (own := np.flatnonzero(metrics == name)).size:
        raise InputError(f"no target was set on '{name}'; {suggest('', dict.fromkeys(metrics))}")
    hardest = own[np.argmin(direction(name) * np.asarray(targets)[own])]
    times = runs["hitting_time"][:, hardest]
    return np.where(times < 0, np.inf, times), f"{name} = {targets[hardest]:g}"


def direction(metric: str) -> int:
    """1 if less is better, -1 if more is."""
    return -1 if metric in ("optimal_prob", "min_prob", "c", "soft_c") else 1


def _final_score(runs: Runs, metric: str | None) -> np.ndarray:
    return direction(runs.metric(metric)) * runs.final(runs.metric(metric))


def _area_score(runs: Runs, metric: str | None) -> np.ndarray:
    return direction(runs.metric(metric)) * area(runs, runs.metric(metric))


SCORES: dict[str, Callable[[Runs, str | None], np.ndarray]] = {
    "final": _final_score,
    "area": _area_score,
    "hitting_time": lambda runs, metric: hitting_time(runs, metric)[0],
}


def numeric(runs: Runs, key: str) -> np.ndarray:
    """Each group's value of a parameter as a number: the median over its runs. NaN for text."""
    values = pd.Series(pd.to_numeric(runs[key], errors="coerce"))
    return values.groupby(runs.group).median().to_numpy(float)


def _best(runs: Runs, key: str, by: str, metric: str | None) -> Runs:
    """Keep each family's best group: fewest diverged, then by median score, then by area."""
    # Different temperatures have different soft gaps; only the plain gap compares them.
    if metric is None and key.split(".")[0] == "tau" and by != "hitting_time":
        metric = "gap"
    scores = {
        "diverged": runs.diverged,
        "score": np.where(runs.diverged, np.inf, SCORES[by](runs, metric)),
        "area": _area_score(runs, metric),
    }
    ranking = pd.DataFrame(scores).fillna(np.inf).groupby(runs.group)
    groups = ranking.agg({"diverged": "mean", "score": "median", "area": "median"})
    groups["family"], label_keys = runs.families(key)
    groups["value"] = numeric(runs, key)
    grid = groups.groupby("family")["value"]
    groups["edge"] = (groups["value"] == grid.transform("min")) ^ (
        groups["value"] == grid.transform("max")
    )
    winners = groups.sort_values(list(scores), kind="stable").drop_duplicates("family").sort_index()
    labels, said = runs.labels(label_keys), runs.label_table([key])[key]
    notes = [
        f"Best {key} by {by} for {labels[group]}: {text(said[group]) or 'not a key of it'}"
        + (", at the edge of the grid" if row.edge else "")
        + (", though its median run diverged or missed the target" if row.score == np.inf else "")
        + "."
        for group, row in winners.head(MOST_NOTES).iterrows()
    ]
    if len(rest := winners.iloc[MOST_NOTES:]):
        notes.append(f"Of {len(rest)} more winners, {rest.edge.sum()} lie at the edge of the grid.")
    return Runs(runs.columns, runs.rows[np.isin(runs.group, winners.index)], tuple(notes), (key,))


def select(
    columns: Columns,
    where: Where = None,
    best: str | None = None,
    by: str = "final",
    metric: str | None = None,
) -> Runs:
    """The runs that match `where`, and of those each method at its `best` value of a key."""
    if (score := str(by).strip().lower()) not in SCORES:
        raise InputError(f"by: unknown criterion '{by}'; {suggest(by, SCORES)}")
    runs = Runs(columns, np.arange(len(columns["group"])))
    if not len(runs):
        raise InputError("there are no finished runs to analyse")
    known = [*runs.parameters, *(key for key in RUN_KEYS if key in runs)] if where else []
    for key, wanted in (where or {}).items():
        runs = runs.take(_matches(runs, column_name(key, known), wanted))
    return runs if best is None else _best(runs, swept(runs, best, "best"), score, metric)
