"""Figures along a run: metrics against t, their slopes, and the gradient against the gap."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastpg.analysis import canvas
from fastpg.analysis.canvas import Subject
from fastpg.analysis.checks import obstacles
from fastpg.analysis.runs import Runs
from fastpg.analysis.summaries import group_fits, sampled
from fastpg.analysis.theorems import THEOREMS
from fastpg.analysis.windows import above_floor

PROBABILITIES = ("optimal_prob", "c")
DEPTH = 1e-30
"""A log axis shows the curves this far below their peak at most."""
BOUND_STYLES = {True: ":", False: "-."}


@dataclass(frozen=True)
class Trace:
    """One group in one panel."""

    runs: Runs
    colour: Any
    fit: pd.Series

    def spread(self, values: Callable[[Runs], np.ndarray], mean: bool = False) -> np.ndarray:
        """The 10% quantile, the median or mean, and the 90% quantile over runs: (3, times)."""
        at, levels = canvas.thinned(self.runs.t), [0.1, 0.5, 0.9]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            curves = np.concatenate([values(block)[:, at] for block in self.runs.blocks()])
            if (curves < 0).any():
                bands = np.nanquantile(curves, levels, axis=0)
            else:
                # Runs can lie decades apart, so quantiles interpolate in the log, as the axis does.
                bands = np.exp(np.nanquantile(np.log(curves.clip(1e-300, 1e300)), levels, axis=0))
            if mean:
                bands[1] = np.nanmean(curves, axis=0)
        return bands

    def draw(self, ax: Axes, x: np.ndarray, bands: np.ndarray) -> None:
        ax.plot(x, bands[1], color=self.colour, linewidth=1.5)
        if len(self.runs) > 1:
            ax.fill_between(x, bands[0], bands[2], color=self.colour, alpha=0.18, linewidth=0)


def _traces(runs: Runs, metric: str, subject: Subject) -> list[Trace]:
    fits, _ = group_fits(runs, metric, subject.ask)
    return [
        Trace(runs.take(runs.group == group), colour, fits.iloc[group])
        for group, colour in enumerate(canvas.colours(len(fits)))
    ]


def _times(runs: Runs) -> np.ndarray:
    return runs.t[canvas.thinned(runs.t)]


def _draw_fit(ax: Axes, fit: pd.Series) -> None:
    t = np.geomspace(fit["window_first"], fit["window_last"], 50)
    shape = (
        (t + fit["shift"]) ** fit["order"] if fit["law"] == "power" else np.exp(-fit["rate"] * t)
    )
    ax.plot(t, fit["constant"] * shape, color="black", linestyle="--", linewidth=0.9)


def _bounds(trace: Trace, metric: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """The name, line style and median of the first upper and lower bound that cover a group."""
    runs, names, sides = trace.runs, {metric}, set()
    if metric in ("gap", "soft_gap") and not runs.soft.any():
        names = {"gap", "gap_mu"} if runs["rho_is_mu"].all() else {"gap"}
    for theorem in THEOREMS:
        if theorem.metric in names and theorem.upper not in sides:
            with np.errstate(all="ignore"):
                covered = (obstacles(runs, theorem.assumptions, theorem.needs) == "").all()
            if covered:
                sides.add(theorem.upper)
                yield theorem.name, BOUND_STYLES[theorem.upper], trace.spread(theorem.bound)[1]


def _log_limits(ax: Axes, curves: list[np.ndarray], slow: list[np.ndarray]) -> None:
    """Show the slow curves whole; one that plunges leaves through the bottom."""
    every, kept = (np.concatenate([[], *map(np.ravel, some)]) for some in (curves, slow))
    every, kept = (v[(v > 0) & np.isfinite(v)] for v in (every, kept))
    if every.size:
        bottom = max(every.min(), every.max() * DEPTH, kept.min() / 1e3 if kept.size else 0)
        margin = max((every.max() / bottom) ** 0.04, 1.1)
        ax.set_ylim(bottom / margin, every.max() * margin)
        ax.set_yscale("log")


def _draw_metric(ax: Axes, traces: list[Trace], metric: str) -> dict[str, str]:
    """One panel, on the axes that make its law straight. Returns its legend's line styles."""
    styles, curves, slow = {}, [], []
    for trace in traces:
        t, bands = _times(trace.runs), trace.spread(lambda b: b[metric], sampled(trace.runs)[0])
        trace.draw(ax, t, bands)
        curves.append(bands)
        if trace.fit["law"] != "geometric" and np.nanmin(bands[1], initial=1) > 1e-20:
            slow.append(bands[1])
        if trace.fit["law"] != "none" and metric not in PROBABILITIES:
            _draw_fit(ax, trace.fit)
            styles["fit"] = "--"
        for name, style, bound in _bounds(trace, metric):
            marker = "v" if np.isfinite(bound).sum() == 1 else ""
            ax.plot(t, bound, color=trace.colour, linestyle=style, linewidth=1, marker=marker)
            styles[name] = style
            # With many groups the axis follows the runs, and a loose bound may leave it.
            curves.append(bound if len(traces) <= 2 else bound[np.isfinite(bound)][-1:])
            slow += curves[-1:] if metric != "soft_gap" else []
    if metric in PROBABILITIES:
        ax.set_ylim(-0.02, 1.02)
    else:
        _log_limits(ax, curves, slow)
    if all(trace.fit["law"] == "geometric" for trace in traces):
        ends = [
            min(tr.fit["window_last"] * 1.3, -np.log(DEPTH) / abs(tr.fit["rate"])) for tr in traces
        ]
        ax.set_xlim(0, min(max(ends), traces[0].runs.t[-1]))
        ax.ticklabel_format(axis="x", scilimits=(0, 4), useMathText=True)
        ax.xaxis.get_offset_text().set_fontsize(8)
    else:
        ax.set_xscale("log")
    soft = [trace.runs.soft[0] for trace in traces]
    name = canvas.axis_name("gap" if metric == "soft_gap" and not any(soft) else metric)
    mixed = metric == "soft_gap" and any(soft) and not all(soft)
    ax.set(xlabel="$t$", ylabel="gap (soft, with entropy)" if mixed else name)
    return styles


def _finish(figure: Figure, subject: Subject, labels: list[str], styles: dict[str, str]) -> Figure:
    groups = zip(map(canvas.swatch, canvas.colours(len(labels))), labels, strict=True)
    lines = [(canvas.swatch("black", style), name) for name, style in styles.items()]
    canvas.legend(figure, [*groups, *lines])
    canvas.admit_omitted(figure, len(labels), len(subject.runs.leaders))
    return figure


def curves(subject: Subject) -> Figure:
    """Each metric against t. A lone metric with both laws gets a second panel, linear in t."""
    runs, labels = canvas.first_groups(subject.runs)
    views = [(name, _traces(runs, name, subject)) for name in map(runs.metric, subject.metrics)]
    geometric = [trace for trace in views[0][1] if trace.fit["law"] == "geometric"]
    if len(views) == 1 and 0 < len(geometric) < len(labels):
        views.append((views[0][0], geometric))
    figure, axes = canvas.panels(len(views))
    styles: dict[str, str] = {}
    for ax, (metric, traces) in zip(axes, views, strict=True):
        styles |= _draw_metric(ax, traces, metric)
    return _finish(figure, subject, labels, styles)


def _clear_of_floor(runs: Runs, metric: str) -> np.ndarray:
    return np.where(above_floor(runs.t, runs[metric]), runs[metric], np.nan)


def slope(subject: Subject) -> Figure:
    """The local slope d log metric / d log t, which tends to a power law's exponent."""
    runs, labels = canvas.first_groups(subject.runs)
    figure, axes = canvas.panels(len(subject.metrics))
    for ax, metric in zip(axes, map(runs.metric, subject.metrics), strict=True):

        def slopes(block: Runs, metric: str = metric) -> np.ndarray:
            logs = np.log(_clear_of_floor(block, metric))
            return np.gradient(logs, np.log(block.t), axis=1) if len(block.t) > 1 else logs * np.nan

        for trace in _traces(runs, metric, subject):
            trace.draw(ax, _times(runs), trace.spread(slopes))
            if trace.fit["law"] == "power":
                ax.axhline(trace.fit["exponent"], color="black", linestyle="--", linewidth=0.9)
        ax.set(xscale="log", xlabel="$t$", ylabel=f"log-log slope of {metric.replace('_', ' ')}")
        ax.set_ylim(max(ax.get_ylim()[0], -4), min(ax.get_ylim()[1], 0.5) + 0.05)
    return _finish(figure, subject, labels, {"fitted exponent": "--"})


def lojasiewicz(subject: Subject) -> Figure:
    """The gradient norm against the gap, one line per run. The slope is 1 - xi."""
    runs, labels = canvas.first_groups(subject.runs)
    norm, metric = runs.metric("grad_norm"), runs.metric(subject.metrics[0])
    figure, (ax,) = canvas.panels(1)
    ax.set(xscale="log", yscale="log", xlabel=canvas.axis_name(metric), ylabel="gradient norm")
    for group, trace in enumerate(_traces(runs, metric, subject)):
        few = trace.runs.take(np.arange(min(len(trace.runs), canvas.MOST_PATHS)))
        at, gaps = canvas.thinned(runs.t), _clear_of_floor(few, metric)
        gaps = np.where(gaps > DEPTH, gaps, np.nan)
        ax.plot(gaps[:, at].T, few[norm][:, at].T, color=trace.colour, linewidth=0.8, alpha=0.6)
        if np.isfinite(degree := trace.fit.get("degree", np.nan)):
            labels[group] += f": degree {round(degree, 3) + 0:.3f}"
    return _finish(figure, subject, labels, {})
