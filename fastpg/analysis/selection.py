"""`where` and `best`: which runs an analysis looks at."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastpg.analysis.runs import SPEC_TEXT, Columns, Runs, listed, text
from fastpg.errors import InputError, suggest

Where = Mapping[str, Any] | None
Best = str | Sequence[str] | None

RUN_KEYS = ("id", "seed", "instance", "group", "status", "unique_optimum", *SPEC_TEXT.values())
ALIASES = {"method.kind": "method", "problem.kind": "problem", "kind": "method", "seeds": "seed"}
PRINTED = 1e-4
"""A number copied from a printed table is this close to the stored one."""
MOST_NOTES = 12


def column_name(key: str, known: list[str]) -> str:
    """The column that a user's key, such as `method.eta`, stands for."""
    name = str(key).strip().lower()
    for exact in (str(key).strip(), name):
        if exact in known:
            return exact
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


def _filtered(runs: Runs, name: str, wanted: Any) -> Runs:
    kept = runs.take(_matches(runs, name, wanted))
    values = runs.leaders.said(name)
    lacking = set(runs.leaders["name"][pd.isna(values) | (values == "")]) - set(kept["name"])
    note = f"Left out for having no {name}: {', '.join(sorted(lacking))}."
    return replace(kept, notes=(*runs.notes, note)) if lacking else kept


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
    return time_to(runs, hardest)


def time_to(runs: Runs, target: int) -> tuple[np.ndarray, str]:
    """The same for the target with this number."""
    times, columns = runs["hitting_time"][:, target], runs.columns
    words = f"{columns['target_metric'][target]} = {columns['target'][target]:.15g}"
    return np.where(times < 0, np.inf, times), words


def direction(metric: str) -> int:
    """1 if less is better, -1 if more is."""
    return -1 if metric in ("optimal_prob", "min_prob", "c", "soft_c") else 1


def _final_score(runs: Runs, metric: str | None) -> np.ndarray:
    return direction(runs.metric(metric)) * runs.final(runs.metric(metric))


def _area_score(runs: Runs, metric: str | None) -> np.ndarray:
    return direction(runs.metric(metric)) * area(runs, runs.metric(metric))


SCORES: dict[str, Callable[[Runs, str | None], np.ndarray]] = {
    "final": _final_score,
    "worst": _final_score,
    "area": _area_score,
    "hitting_time": lambda runs, metric: hitting_time(runs, metric)[0],
}


def numeric(runs: Runs, key: str) -> np.ndarray:
    """Each group's value of a parameter as a number: the median over its runs. NaN for text."""
    values = pd.Series(pd.to_numeric(runs[key], errors="coerce"))
    return values.groupby(runs.group).median().to_numpy(float)


def _best(runs: Runs, keys: list[str], by: str, metric: str | None) -> Runs:
    """Keep each family's best group: fewest diverged, then by score, then by area."""
    # Different temperatures have different soft gaps; only the plain gap compares them.
    if metric is None and "tau" in (key.split(".")[0] for key in keys) and by != "hitting_time":
        metric = "gap"
    scores = {
        "diverged": runs.diverged,
        "score": np.where(runs.diverged, np.inf, SCORES[by](runs, metric)),
        "area": _area_score(runs, metric),
    }
    ranking = pd.DataFrame(scores).fillna(np.inf).groupby(runs.group)
    score = "max" if by == "worst" else "median"
    groups = ranking.agg({"diverged": "mean", "score": score, "area": "median"})
    groups["family"], label_keys = runs.families(*keys)
    winners = groups.sort_values(list(scores), kind="stable").drop_duplicates("family").sort_index()
    edges = pd.DataFrame({key: _at_edge(numeric(runs, key), groups["family"]) for key in keys})
    labels, said = runs.labels(label_keys), runs.label_table(keys)
    notes = []
    for group in winners.index[:MOST_NOTES]:
        own = [key for key in keys if text(said[key][group])] or keys
        values = "; ".join(
            (text(said[key][group]) or "not a key of it")
            + ", at the edge of the grid" * bool(edges[key][group])
            for key in own
        )
        if winners["score"][group] == np.inf:
            values += ", though the run that ranks it diverged or missed the target"
        notes.append(f"Best {' and '.join(own)} by {by} for {labels[group]}: {values}.")
    if len(rest := winners.index[MOST_NOTES:]):
        outer = edges.loc[rest].any(axis=1).sum()
        notes.append(f"Of {len(rest)} more winners, {outer} lie at the edge of the grid.")
    rows = runs.rows[np.isin(runs.group, winners.index)]
    return Runs(runs.columns, rows, (*runs.notes, *notes), tuple(keys))


def _at_edge(values: np.ndarray, family: pd.Series) -> pd.Series:
    grid = pd.Series(values).groupby(family)
    return (grid.transform("min") == values) ^ (grid.transform("max") == values)


def select(
    columns: Columns,
    where: Where = None,
    best: Best = None,
    by: str = "final",
    metric: str | None = None,
) -> Runs:
    """The runs that match `where`, and of those each method at its `best` values of some keys."""
    if (score := str(by).strip().lower()) not in SCORES:
        raise InputError(f"by: unknown criterion '{by}'; {suggest(by, SCORES)}")
    runs = Runs(columns, np.arange(len(columns["group"])))
    if not len(runs):
        raise InputError("there are no finished runs to analyse")
    known = [*runs.parameters, *(key for key in RUN_KEYS if key in runs)] if where else []
    for key, wanted in (where or {}).items():
        runs = _filtered(runs, column_name(key, known), wanted)
    tuned = [swept(runs, key, "best") for words in listed(best) for key in words.split(",")]
    return _best(runs, list(dict.fromkeys(tuned)), score, metric) if tuned else runs
