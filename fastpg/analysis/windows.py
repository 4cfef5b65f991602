"""Choose each curve's window and law, or say why it has none. Curves are (runs, saved times).

A law is fitted on nested windows that all end at the last usable time. Where the law holds,
dropping the early part of a window changes nothing; so the window that agrees best with the next
shorter one is chosen, and their disagreement, the drift, decides whether the law is accepted.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fastpg.analysis.laws import GEOMETRIC, LAWS, POWER, Law, Line

NODES = 20
UNDERFLOW = 1e-290
FLOOR_DEPTH = 1e-10
"""A curve that stops falling below this share of its peak has met rounding, not a plateau."""
FLOOR_MARGIN = 1e4
FLAT = 0.05
"""A log-log slope above -FLAT is no progress."""
DRIFT = 0.01
ORDER_TOLERANCE = 0.02
LARGEST_SHIFT = 0.25

Fits = dict[str, np.ndarray]
NUMBERS = (
    *("exponent", "constant", "rate", "order", "shift"),
    *("window_first", "window_last", "drift"),
)


@dataclass(frozen=True)
class Request:
    """What the user forces, and by what factor a noisy curve widens the tolerances."""

    law: str | None = None
    window: tuple[float, float] | None = None
    slack: float = 1.0


def last_true(mask: np.ndarray) -> np.ndarray:
    """The index of each row's last True, or -1."""
    return np.where(mask.any(axis=1), mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1), -1)


def above_floor(t: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Which points are positive and well clear of underflow and of the rounding floor."""
    peak = np.fmax.reduce(curves, axis=1, keepdims=True)
    stalls = curves[:, 1:] > curves[:, :-1] * (t[:-1] / t[1:]) ** FLAT
    stalls &= curves[:, 1:] < FLOOR_DEPTH * peak
    limit = np.full((len(curves), 1), UNDERFLOW)
    if (rows := np.flatnonzero(stalls.any(axis=1))).size:
        tail = np.where(np.logical_or.accumulate(stalls[rows], axis=1), curves[rows, 1:], 0)
        floor = np.minimum(np.fmax.reduce(tail, axis=1), FLOOR_DEPTH * peak[rows, 0])
        limit[rows, 0] = np.maximum(FLOOR_MARGIN * floor, UNDERFLOW)
    return (curves > limit) & (curves < np.inf)


def usable_span(usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last index of each row's last unbroken stretch of usable points."""
    last = last_true(usable)
    return last_true(~usable & (np.arange(usable.shape[1]) < last[:, None])) + 1, last


def nodes(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Indices spread evenly over each window, so that a fit's cost ignores its length."""
    return np.rint(first + np.linspace(0, 1, NODES)[:, None] * (last - first)).astype(np.intp)


def _starts(law: Law, t: np.ndarray, span: np.ndarray, forced: bool) -> np.ndarray:
    """The first indices of the nested windows, longest first: (windows, runs)."""
    first, last = span
    if forced:
        starts = np.stack([first, (first + last) // 2])
    else:
        starts = np.searchsorted(t, np.outer(law.starts, t[last]))
    latest = last + 1 - law.points - np.arange(len(starts))[::-1, None]
    return np.maximum(np.minimum(starts, latest), first)


def _drift(law: Law, long: Line, short: Line, end: np.ndarray) -> np.ndarray:
    """How far two nested fits disagree: in the rate, or in the exponent and the constant."""
    if law is GEOMETRIC:
        return np.abs(long.slope / short.slope - 1) + long.misfit / np.abs(long.slope * end)
    return np.abs(long.slope - short.slope) + long.misfit / 10


def _best_window(
    law: Law, t: np.ndarray, curves: np.ndarray, rows: np.ndarray, span: np.ndarray, forced: bool
) -> tuple[np.ndarray, Line, np.ndarray]:
    """Each row's chosen first index, the line fitted from there, and the least drifts."""
    last = span[1]
    starts = _starts(law, t, span, forced)
    windows = [nodes(start, last) for start in starts]
    lines = [law.line(t[at], np.log(curves[rows, at])) for at in windows]
    drifts = np.stack([_drift(law, a, b, t[last]) for a, b in pairwise(lines)])
    falls = np.log(curves[rows, starts[:-1]] / curves[rows, last])
    tested = (starts[:-1] < starts[1:]) & (falls >= law.least_fall) & np.isfinite(drifts)
    drifts = np.where(tested, drifts, np.inf)
    # On an exact law every drift is rounding; the offset then gives the tie to the longest window.
    choice, each = np.maximum(drifts, 1e-9).argmin(axis=0), np.arange(len(rows))
    line = Line(*np.array(lines)[choice, :, each].T)
    return starts[choice, each], line, np.sort(drifts, axis=0)[:2]


def _power_numbers(
    t: np.ndarray, y: np.ndarray, line: Line, drifts: np.ndarray, slack: float
) -> Fits:
    """Read the constant at a whole or half exponent, when the fitted one is drifting into it.

    The constant is the curve carried back to t = 1, so an error e in the exponent becomes
    e log t in the constant: 1.4% for e = 0.001 at t = 1e6.
    """
    simple = np.round(2 * line.slope) / 2
    distance = np.abs(line.slope - simple)
    snap = (simple < 0) & (distance <= np.minimum(ORDER_TOLERANCE * slack, 100 * drifts[0] + 1e-9))
    order = np.where(snap, simple, line.slope)
    read = POWER.line(t, y, order)
    # An odd exponent needs two pairs of windows to agree: one pair can by chance, at an inflection.
    settled = np.where(snap, drifts[0], 2 * np.log(t[-1]) * drifts[-1]) <= DRIFT * slack
    settled &= (line.slope < -FLAT) & (np.abs(line.shift) <= LARGEST_SHIFT * t[-1])
    numbers = {"exponent": line.slope, "order": order, "shift": read.shift}
    return numbers | {"constant": np.exp(read.level), "settled": settled}


def _geometric_numbers(
    t: np.ndarray, y: np.ndarray, line: Line, drifts: np.ndarray, slack: float
) -> Fits:
    settled = (drifts[0] <= DRIFT * slack) & (line.slope < 0)
    return {"rate": -line.slope, "constant": np.exp(line.level), "settled": settled}


_NUMBERS = {POWER.name: _power_numbers, GEOMETRIC.name: _geometric_numbers}


def _fit_law(
    law: Law, t: np.ndarray, curves: np.ndarray, rows: np.ndarray, span: np.ndarray, ask: Request
) -> Fits:
    first, line, drifts = _best_window(law, t, curves, rows, span, ask.window is not None)
    at = nodes(first, span[1])
    found = _NUMBERS[law.name](t[at], np.log(curves[rows, at]), line, drifts, ask.slack)
    return found | {"window_first": t[first], "window_last": t[span[1]], "drift": drifts[0]}


def _obstacles(t: np.ndarray, curves: np.ndarray, span: np.ndarray) -> dict[str, np.ndarray]:
    """What rules out every law before any is fitted, most telling first."""
    first, last = span
    each = np.arange(len(curves))
    halfway = np.maximum(np.searchsorted(t, t[last] / 2, side="right") - 1, 0)
    end, peak = curves[each, last], np.fmax.reduce(curves, axis=1)
    following = curves[each, np.minimum(last + 1, len(t) - 1)]
    return {
        "not recorded": np.isnan(peak),
        "zero from the start": peak == 0,
        "reached exactly 0": (following == 0) & (end > FLOOR_DEPTH * peak),
        "too few saved times above the floor": last - first < GEOMETRIC.points,
        "has not halved from its peak": end > peak / 2,
        "on a plateau": end > curves[each, halfway] * (t[halfway] / t[last]) ** FLAT,
    }


@np.errstate(all="ignore")
def fit_curves(t: np.ndarray, curves: np.ndarray, ask: Request) -> Fits:
    """`law`, `reason` and each of NUMBERS for every curve; NaN where a number has no meaning."""
    t = t.astype(float)
    usable = above_floor(t, curves)
    if ask.window:
        usable &= (t >= ask.window[0]) & (t <= ask.window[1])
    span = np.stack(usable_span(usable))
    obstacles = _obstacles(t, curves, span)
    codes = np.select(list(obstacles.values()), range(len(obstacles)), len(obstacles))
    fits: dict[str, Any] = {name: np.full(len(curves), np.nan) for name in NUMBERS}
    fits["reason"] = np.array([*obstacles, "still in its transient"], object)[codes]
    fits["law"] = np.full(len(curves), "none", object)
    promising = codes == len(obstacles)
    for law in [LAWS[ask.law]] if ask.law else [GEOMETRIC, POWER]:
        enough = span[1] - span[0] + 1 >= law.points
        rows = np.flatnonzero(enough if ask.law else enough & promising)
        found = _fit_law(law, t, curves, rows, span[:, rows], ask)
        settled = found.pop("settled") & promising[rows]
        taken = settled | bool(ask.law)
        for name, values in found.items():
            fits[name][rows[taken]] = values[taken]
        fits["law"][rows[taken]] = law.name
        fits["reason"][rows[settled]] = ""
        promising[rows[settled]] = False
    return fits
