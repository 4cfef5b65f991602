"""The table of fits, one row per group of runs that differ only in seed and instance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastpg.analysis.bootstrap import Sample, interval
from fastpg.analysis.fits import fit_runs, request, rows_of, window_nodes
from fastpg.analysis.laws import GEOMETRIC, POWER
from fastpg.analysis.runs import Columns, Runs, with_notes
from fastpg.analysis.selection import Best, Where, numeric, select, time_to
from fastpg.analysis.windows import NODES, NUMBERS, Fits, Request, fit_curves

NOISY_SLACK = 5.0
STUCK = 0.1
"""A run is stuck if it ends with an optimal action below this share of uniform probability."""
FEWEST_FOR_INTERVAL = 5
"""Even the whole range of n runs misses their median with the chance 2^(1-n)."""
FAR = 0.1
LEGEND = (
    "fitted: a power law's constant or a geometric law's rate, with its 95% interval over runs."
)


def sampled(runs: Runs) -> np.ndarray:
    return runs["estimator"] != "exact"


def mean_curves(runs: Runs, metric: str) -> np.ndarray:
    """Each group's mean over its runs that did not diverge: (groups, saved times)."""
    sums, done = np.zeros((len(runs.leaders), len(runs.t))), 0
    for block in runs.blocks():
        group, alive = runs.group[done : done + len(block)], ~block.diverged
        partial = pd.DataFrame(block[metric][alive]).groupby(group[alive]).sum(min_count=1)
        sums[partial.index] += partial.to_numpy()
        done += len(block)
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(runs.group, ~runs.diverged)[:, None]


@np.errstate(all="ignore")
def _mean_replicates(runs: Runs, metric: str, fits: Fits) -> np.ndarray:
    """The constant or rate of each resampled mean curve, on its group's window and order."""
    alive = runs.take(~runs.diverged)
    group = runs.group[~runs.diverged]
    sample, at = Sample(group, alive["instance"]), window_nodes(runs.t, fits)
    values = np.asarray(runs.columns[metric])[alive.rows[:, None], at.T[group]]
    power, replicates = fits["law"] == POWER.name, []
    for drawn in sample.resamples(cost=NODES):
        means = np.add.reduceat(values[drawn], sample.starts, axis=1) / sample.sizes[:, None]
        y, t = np.log(means).reshape(-1, NODES).T, np.tile(runs.t[at].astype(float), len(drawn))
        constant = np.exp(POWER.line(t, y, np.tile(fits["order"], len(drawn))).level)
        rate = -GEOMETRIC.line(t, y).slope
        replicates.append(np.where(power, *np.reshape([constant, rate], (2, len(drawn), -1))))
    return np.concatenate(replicates)


def _of_mean_curves(runs: Runs, metric: str, ask: Request) -> pd.DataFrame:
    """Groups of sampled runs: the fit of the mean curve."""
    fits = fit_curves(runs.t, mean_curves(runs, metric), replace(ask, slack=NOISY_SLACK))
    table = pd.DataFrame(fits)
    table["fitting"] = np.bincount(runs.group, ~runs.diverged).astype(int)
    table.loc[table["fitting"] == 0, "reason"] = "diverged"
    table.loc[table["law"] == "none", "fitting"] = 0
    table[["low", "high"]] = np.nan
    if (lawful := fits["law"] != "none").any():
        replicates = _mean_replicates(runs.take(lawful[runs.group]), metric, rows_of(fits, lawful))
        table.loc[lawful, ["low", "high"]] = interval(replicates).T
    return table


def _of_each_run(runs: Runs, fits: Fits) -> pd.DataFrame:
    """Groups of exact runs: the commonest law, and medians over the runs that follow it."""
    group = runs.group
    power, geometric = (fits["law"] == law.name for law in (POWER, GEOMETRIC))
    powers, geometrics = np.bincount(group, power), np.bincount(group, geometric)
    fitting, by_power = np.maximum(powers, geometrics).astype(int), powers >= geometrics
    follows = np.where(by_power[group], power, geometric)
    either = np.fmax(fits["predicted_constant"], fits["predicted_rate"])
    paired = np.where(power, fits["predicted_constant"], fits["predicted_rate"])
    numbers = pd.DataFrame({name: fits[name] for name in (*NUMBERS, "degree") if name in fits})
    numbers["predicted"] = np.where(follows, paired, either)
    table = numbers[follows | (fitting == 0)[group]].groupby(group[follows | (fitting == 0)[group]])
    table = table.median()
    table["law"] = np.select([fitting == 0, by_power], ["none", POWER.name], GEOMETRIC.name)
    table["fitting"] = fitting
    table[["low", "high"]] = np.nan
    if follows.any():
        sample = Sample(group[follows], runs["instance"][follows])
        values = np.where(power, fits["constant"], fits["rate"])[follows]
        table.loc[sample.groups, ["low", "high"]] = interval(sample.medians(values)).T
    table.attrs["reasons"] = pd.Series(fits["reason"]).value_counts().to_dict()
    return table


def group_fits(
    runs: Runs, metric: str, ask: Request, known: Fits | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """One fit per group, with `fitted`, `low`, `high` and `fitting`; and why some have no law.

    `known` holds the fit of each run, if the caller has it.
    """
    noisy, tables, notes = sampled(runs.leaders), [], []
    for which in (~noisy, noisy):
        if which.any():
            some = runs.take(rows := which[runs.group])
            if which is noisy:
                table = _of_mean_curves(some, metric, ask)
            else:
                fits = rows_of(known, rows) if known else fit_runs(some, metric, ask)
                table = _of_each_run(some, fits)
            unit = "runs" if table.attrs else "mean curves"
            reasons = table.attrs.pop("reasons", None) or table["reason"].value_counts().to_dict()
            if causes := [f"{reason} ({count})" for reason, count in reasons.items() if reason]:
                opening = "The law was forced on" if ask.law else "No law for"
                notes.append(f"{opening} some {unit}: {'; '.join(causes)}.")
            tables.append(table.set_axis(np.flatnonzero(which)))
    table = pd.concat(tables).sort_index()
    table["fitted"] = table["rate"].fillna(table["constant"])
    table.loc[table["fitting"] < 2, ["low", "high"]] = np.nan
    return table, notes


def _outcomes(runs: Runs, metric: str) -> dict[str, np.ndarray]:
    """How each group's runs ended."""
    final = pd.Series(runs.final(metric)).groupby(runs.group)
    ends = {"final": final.median().to_numpy()}
    if (noisy := sampled(runs.leaders)).any() or len(runs) > len(runs.leaders):
        ends |= {f"q{q}": final.quantile(q / 100).to_numpy() for q in (10, 90)}
    for target in range(len(runs.columns["target"]) if "hitting_time" in runs else 0):
        times, words = time_to(runs, target)
        ends[f"t at {words}"] = pd.Series(times).groupby(runs.group).median().to_numpy()
    if noisy.any() and "optimal_prob" in runs:
        chance = np.where(runs["unique_optimum"] == 1, runs.final("optimal_prob"), np.nan)
        stuck = np.where(np.isnan(chance), np.nan, chance < STUCK / runs["actions"])
        ends["stuck"] = pd.Series(stuck).groupby(runs.group).mean().to_numpy()
    return ends | {"diverged": np.bincount(runs.group, runs.diverged).astype(int)}


def _cautions(fits: pd.DataFrame, sizes: np.ndarray) -> list[str]:
    """What a reader of `fitted` alone would miss."""
    few = (fits["fitting"] > 0) & (2 * fits["fitting"] < sizes)
    far = abs(fits["fitted"] / fits.get("predicted", np.nan) - 1) > FAR
    cautions = {
        "fewer than half the runs follow the law: fitted describes only those": few,
        f"fitted is over {FAR:.0%} from predicted: after large steps or a poor start, a run can "
        "follow another constant for very long before it reaches its limit": far,
    }
    return [
        f"In {rows.sum()} of {len(rows)} rows {caution}."
        for caution, rows in cautions.items()
        if rows.any()
    ]


def summary(
    columns: Columns,
    *,
    metric: str | None = None,
    law: str | None = None,
    window: Sequence[float] | None = None,
    where: Where = None,
    best: Best = None,
    by: str = "final",
) -> pd.DataFrame:
    """Each group's law, its fitted and predicted constant or rate, and how its runs ended."""
    ask = request(law, window)
    runs = select(columns, where, best, by, metric)
    name = runs.metric(metric)
    fits, notes = group_fits(runs, name, ask)
    table = runs.label_table([*runs.telling(runs.parameters), *runs.tuned])
    if pd.isna(pd.to_numeric(runs.leaders["eta_spec"], errors="coerce")).any():
        table = table.rename(columns={"eta": "eta_spec"}).assign(eta=numeric(runs, "eta"))
    table["law"] = fits["law"]
    table["runs"] = [
        f"{a}/{b}" for a, b in zip(fits["fitting"], np.bincount(runs.group), strict=True)
    ]
    shown = ["exponent", "fitted", "low", "high", "predicted"]
    table[shown] = fits.reindex(columns=shown)
    table.loc[fits["fitting"] < FEWEST_FOR_INTERVAL, ["low", "high"]] = np.nan
    if "degree" in fits:
        table["degree"] = fits["degree"].round(4) + 0.0
    curve = (
        "soft_gap under constant entropy, else gap" if metric is None and name != "gap" else name
    )
    notes = [f"Curve: {curve}. {LEGEND}", *notes, *_cautions(fits, np.bincount(runs.group))]
    return with_notes(table.assign(**_outcomes(runs, name)), *notes, *runs.notes)
