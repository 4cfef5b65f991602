"""`plot`: one figure for a paper."""

from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from fastpg.analysis import curve_plots, sweep_plots
from fastpg.analysis.canvas import Subject
from fastpg.analysis.fits import request
from fastpg.analysis.runs import Columns
from fastpg.analysis.selection import Where, select
from fastpg.errors import InputError, suggest

KINDS: dict[str, tuple[Callable[[Subject], Figure], int, bool]] = {
    "curves": (curve_plots.curves, 0, True),
    "scaling": (sweep_plots.scaling, 1, True),
    "heatmap": (sweep_plots.heatmap, 2, False),
    "slope": (curve_plots.slope, 0, True),
    "lojasiewicz": (curve_plots.lojasiewicz, 0, False),
    "simplex": (sweep_plots.simplex, 0, False),
}
"""Each kind's function, how many `against` keys it takes, and whether it takes several metrics."""


def _listed(words: str | Sequence[str] | None) -> list[str]:
    return [words] if isinstance(words, str) else list(words or ())


def plot(
    columns: Columns,
    *,
    kind: str | None = None,
    metric: str | Sequence[str] | None = None,
    against: str | Sequence[str] | None = None,
    of: str | None = None,
    where: Where = None,
    best: str | None = None,
    by: str = "final",
    law: str | None = None,
    window: Sequence[float] | None = None,
) -> Figure:
    """Draw the runs: as curves, or with one `against` key a scaling law, or with two a heat map."""
    keys, metrics = _listed(against), _listed(metric)
    name = list(KINDS)[min(len(keys), 2)] if kind is None else str(kind).strip().lower()
    if name not in KINDS:
        raise InputError(f"unknown kind of figure '{kind}'; {suggest(kind, KINDS)}")
    draw, takes, several = KINDS[name]
    if len(keys) != takes or len(set(keys)) != takes:
        raise InputError(f"against: the {name} figure takes {takes} different keys, not {keys}")
    if len(metrics) > 1 and not several:
        raise InputError(f"metric: the {name} figure takes one metric, not {metrics}")
    if of is not None and not takes:
        raise InputError("of: only a figure against a swept key shows an outcome")
    chosen: list[str | None] = [*metrics] or [None]
    runs = select(columns, where, best, by, chosen[0])
    return draw(Subject(runs, chosen, keys, of, request(law, window)))
