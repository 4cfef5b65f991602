"""A selection of a result's runs: their columns, their groups and their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastpg.errors import InputError, suggest

Columns = Mapping[str, Any]

METRICS = (
    *("gap", "soft_gap", "c", "soft_c", "mixture_gap", "sup_mixture_gap", "state_regret"),
    *("estimate_error", "optimal_prob", "min_prob", "gap_mu", "sup_gap", "regret", "grad_norm"),
    *("mismatch", "entropy", "kl", "zeta", "step_size"),
)
SPEC_TEXT = {"eta": "eta_spec", "tau": "tau_spec"}
"""Tables group by what the spec said, since `theory` resolves differently on each instance."""
DERIVED = ("states", "actions", "gamma", "branching", "action_gap")
"""Columns that a problem may fill in from its other keys."""
PROBLEM_NAMES = ("problem", "problem.id", "path", "map")
"""Columns that name a problem, and so tell more than its size does."""
NOT_PARAMETERS = ("id", "seed", "instance", "instances", "group", "status", *SPEC_TEXT.values())
BLOCK_CELLS = 2**18


def codes(*keys: np.ndarray) -> np.ndarray:
    """Number the distinct rows of the keys 0, 1, ... in order of appearance. NaN is a value."""
    joint = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        own, distinct = pd.factorize(key, use_na_sentinel=False)
        joint = pd.factorize(joint * len(distinct) + own)[0]
    return joint


def listed(words: str | Sequence[str] | None) -> list[str]:
    return [words] if isinstance(words, str) else list(words or ())


def firsts(numbers: np.ndarray) -> np.ndarray:
    """Where each distinct number first occurs."""
    return np.unique(numbers, return_index=True)[1]


def rounded(value: float, digits: int = 5) -> str:
    """A number that was typed is shown whole: gamma = 0.999999 is not 1."""
    return whole if float(whole := f"{value:.8g}") == value else f"{value:.{digits}g}"


def text(value: Any) -> str:
    """A parameter's value as a label shows it; empty where a run has no such key."""
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else rounded(value)


@dataclass(frozen=True, eq=False)
class Runs:
    columns: Columns
    rows: np.ndarray
    """The selected rows of `columns`, ascending."""
    notes: tuple[str, ...] = ()
    tuned: tuple[str, ...] = ()
    """The keys of which only each method's best values were kept."""

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> np.ndarray:
        column = np.asarray(self.columns[name])
        return column if len(column) == len(self) else column[self.rows]

    def take(self, which: np.ndarray) -> "Runs":
        return replace(self, rows=self.rows[which])

    @cached_property
    def t(self) -> np.ndarray:
        return np.asarray(self.columns["t"])

    def blocks(self) -> Iterator["Runs"]:
        """The runs in pieces whose curves fit in the processor's cache."""
        size = max(1, BLOCK_CELLS // max(len(self.t), 64))
        for start in range(0, len(self), size):
            yield Runs(self.columns, self.rows[start : start + size])

    @property
    def diverged(self) -> np.ndarray:
        return self["status"] == "diverged"

    @property
    def soft(self) -> np.ndarray:
        """Whether each run's objective has a constant, positive entropy term."""
        return (self["tau"] > 0) & (self["tau.schedule"] == "constant")

    def metric(self, name: str | None) -> str:
        """The column for a user's `metric`. Without entropy `soft_gap` is `gap`, so serves all."""
        if name is None:
            return "soft_gap" if self.soft.any() else "gap"
        name = str(name).strip().lower()
        if name not in METRICS:
            raise InputError(f"unknown metric '{name}'; {suggest(name, METRICS)}")
        if name not in self:
            raise InputError(f"'{name}' was not recorded; add record = [\"{name}\"] to the spec")
        return name

    def final(self, metric: str) -> np.ndarray:
        """The metric at each run's own horizon."""
        last = np.searchsorted(self.t, self["steps"], side="right") - 1
        return np.asarray(self.columns[metric])[self.rows, last]

    @cached_property
    def group(self) -> np.ndarray:
        """Each run's group, numbered from 0 within this selection."""
        return codes(self["group"])

    @cached_property
    def leaders(self) -> "Runs":
        """The first run of each group."""
        return self.take(firsts(self.group))

    @cached_property
    def problem_names(self) -> list[str]:
        """The keys that say which problem a run solves, rather than how large it is."""
        options = [str(key) for key in self.columns["parameters"] if key.startswith("options.")]
        return [key for key in (*PROBLEM_NAMES, *options) if key in self]

    @cached_property
    def parameters(self) -> list[str]:
        """The keys that may tell groups apart, the most telling first."""
        named = [*self.problem_names, "name", "method", "policy", "estimator", "init", "tau", "eta"]
        named += [str(key) for key in self.columns["parameters"]] + ["steps"]
        keys = [key for key in dict.fromkeys(named) if key in self and key not in NOT_PARAMETERS]
        if "action_gap" in keys:
            keys.remove("action_gap")
            gaps = self["action_gap"]
            # A bandit's key shares its column with the measured gap, which each instance draws.
            if np.allclose(gaps, self.leaders["action_gap"][self.group], atol=0, equal_nan=True):
                keys.append("action_gap")
        return keys

    def said(self, key: str) -> np.ndarray:
        """A parameter as the spec gave it."""
        values = self[SPEC_TEXT.get(key, key)]
        return values.round(12) if key == "action_gap" else values

    def telling(self, keys: Sequence[str], given: Sequence[str] = ()) -> list[str]:
        """Those of `keys` that split the groups further than `given` and the earlier ones do."""
        leaders, kept = self.leaders, []
        split = codes(np.zeros(len(leaders)), *map(leaders.said, given))
        for key in keys:
            finer = codes(split, leaders.said(key))
            if finer.max() > split.max():
                kept.append(key)
            split = finer
        return kept

    def families(self, *keys: str) -> tuple[np.ndarray, list[str]]:
        """Number the sets of groups that differ only in `keys`; also the keys that label them."""
        if {"name", "method"} & set(keys):
            keys = (*keys, "name", "method")
        others = [key for key in self.parameters if key not in keys]
        free = [key for key in others if key not in DERIVED]
        derived = self.telling([key for key in others if key in DERIVED], [*free, *keys])
        labels = self.telling([key for key in others if key in free or key in derived])
        return codes(np.zeros(len(self.leaders)), *map(self.leaders.said, labels)), labels

    def label_table(self, keys: Sequence[str], named: bool = True) -> pd.DataFrame:
        """One row per group: its values of `keys` and, if `named`, its method's name."""
        shown = sorted({*["name"] * named, *keys}, key=self.parameters.index)
        values = {key: self.leaders.said(key) for key in shown}
        return pd.DataFrame({k: _readable(v) if k in SPEC_TEXT else v for k, v in values.items()})

    def labels(self, keys: Sequence[str], named: bool = True) -> list[str]:
        """One phrase per group, such as `pg, tau = 0.2`."""
        table = self.label_table(keys, named or not keys)
        return [
            ", ".join(filter(None, map(_phrase, table.columns, row)))
            for row in table.itertuples(index=False)
        ]


def _phrase(key: str, value: Any) -> str:
    is_name = key in ("name", *PROBLEM_NAMES) and isinstance(value, str)
    return text(value) if is_name or not text(value) else f"{key} = {text(value)}"


def _readable(values: np.ndarray) -> np.ndarray:
    """Text that is all numbers becomes numbers, so that a table can be sorted and filtered."""
    numbers = pd.to_numeric(values, errors="coerce")
    if not (words := np.isnan(numbers)).any():
        return numbers
    return np.array([text(value) for value in np.where(words, values, numbers)], object)


def with_notes(frame: pd.DataFrame, *notes: str) -> pd.DataFrame:
    frame.attrs["notes"] = list(notes)
    return frame
