"""Transitions and rewards as other tools store them, brought into one axis order."""

import sys
from typing import Any

import numpy as np

from fastpg.errors import InputError, suggest

LAYOUTS = {"SAS": (0, 1, 2), "ASS": (1, 0, 2), "SSA": (0, 2, 1)}
"""For each layout, the axes that hold the state, the action and the next state."""


def is_sparse(value: Any) -> bool:
    """Whether this is a SciPy sparse array or matrix, without importing SciPy to ask."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def numbers(value: Any, name: str) -> np.ndarray:
    """A new C-ordered float64 array of `value`."""
    try:
        array = np.asarray(value.toarray() if is_sparse(value) else value)
        if array.dtype.kind in "biufO":
            return np.array(array, np.float64, order="C")
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a rectangular array of real numbers")


def to_csr(matrix: Any, name: str = "P") -> Any:
    """A new float64 csr_array with sorted columns, repeats added and no stored zeros."""
    from scipy.sparse import csr_array

    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers")
    result = csr_array(matrix, dtype=np.float64, copy=True)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


def _axes(shape: tuple[int, ...], layout: str | None, name: str) -> tuple[int, int, int]:
    """Where the state, action and next state lie. A shape that fits every layout is SAS."""
    fitting = [key for key, (s, _, t) in LAYOUTS.items() if shape[s] == shape[t]]
    if not fitting:
        raise InputError(f"{name} has the shape {shape}, but two of its axes must count the states")
    if layout is not None and layout not in fitting:
        raise InputError(f"{name} has the shape {shape}: layout '{fitting[0]}', not '{layout}'")
    return LAYOUTS[layout or fitting[0]]


def is_per_action(value: Any) -> bool:
    """Whether this is a sequence of sparse (S, S) matrices, as pymdptoolbox and MATLAB keep."""
    boxed = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (boxed or isinstance(value, list | tuple)) and any(map(is_sparse, value))


def require_layout(value: Any, layout: str | None, name: str) -> None:
    """Refuse an array with as many actions as states, unless `layout` orders its axes."""
    shape = getattr(value, "shape", ())
    if layout is None and len(shape) == 3 and min(shape) == max(shape) > 1:
        raise InputError(
            f"the shape {shape} of {name} does not tell states from actions; set layout to "
            "'SAS' (state, action, next state), 'ASS' (pymdptoolbox) or 'SSA' (MATLAB)"
        )


def _interleave(matrices: Any, name: str) -> Any:
    from scipy.sparse import vstack

    blocks = [m if is_sparse(m) else numbers(m, name) for m in matrices]
    shapes = sorted({block.shape for block in blocks})
    if shapes != [shapes[0][:1] * 2]:
        raise InputError(f"{name} needs one (S, S) matrix per action, but has the shapes {shapes}")
    rows = np.arange(len(blocks) * shapes[0][0]).reshape(len(blocks), -1).T.ravel()
    return vstack([to_csr(block, name) for block in blocks], format="csr")[rows]


def transition_rows(value: Any, layout: str | None, name: str = "P") -> Any:
    """A new (S*A, S) matrix with the row s*A + a, sparse if `value` is."""
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"unknown layout {layout!r}; {suggest('', LAYOUTS)}")
    if is_per_action(value):
        return _interleave(value, name)
    array = value if is_sparse(value) else numbers(value, name)
    shape = array.shape
    if len(shape) not in (2, 3) or 0 in shape or (len(shape) == 2 and shape[0] % shape[1]):
        raise InputError(f"{name} has the shape {shape}, but must be (S, A, S) or (S*A, S)")
    if len(shape) == 3:
        axes = _axes(shape, layout, name)
        array = array.transpose(axes).reshape((-1, shape[axes[0]]))
    elif layout not in (None, "SAS") and shape[0] > shape[1]:
        raise InputError(f"layout '{layout}' needs three axes, but {name} has the shape {shape}")
    return to_csr(array, name) if is_sparse(array) else np.ascontiguousarray(array)


def mean_rewards(row: np.ndarray, p: np.ndarray, reward: np.ndarray, size: int) -> np.ndarray:
    """For each row s*A + a, sum p reward / sum p over its transitions; 0 if it has none."""
    row, reward, p = row[p > 0], reward[p > 0], p[p > 0]
    total = np.bincount(row, p, size)
    low, high = np.where(total > 0, np.inf, 0), np.where(total > 0, -np.inf, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        np.minimum.at(low, row, reward)
        np.maximum.at(high, row, reward)
        # The clip keeps a reward exact when it does not depend on the next state.
        return np.clip(np.bincount(row, p * reward, size) / np.where(total, total, 1), low, high)


def _expected(rows: Any, rewards: Any) -> np.ndarray:
    """r(s,a) from rewards shaped like the rows of P. A row that is all -inf stays so."""
    row, column = rows.nonzero()
    p, paid = (numbers(table[row, column], "r") for table in (rows, rewards))
    p[p == np.inf] = 0  # P is at fault, and its own check says so
    unavailable = (rewards == -np.inf).sum(axis=1) == rows.shape[1]
    return np.where(unavailable, -np.inf, mean_rewards(row, p, paid, rows.shape[0]))


def reward_table(value: Any, rows: Any, layout: str | None) -> np.ndarray:
    """A new (S, A) table from rewards per state, per state and action, or per transition."""
    S = rows.shape[1]
    A = rows.shape[0] // S
    if not is_per_action(value):
        value = value if is_sparse(value) else numbers(value, "r")
        if value.shape in ((S, A), (S * A,)):
            return numbers(value, "r").reshape(S, A)
        if value.shape == (S,):
            return np.repeat(numbers(value, "r")[:, None], A, axis=1)
        if value.shape != rows.shape and sorted(value.shape) != sorted((S, A, S)):
            raise InputError(
                f"r has the shape {value.shape}, but P has {S} states and {A} actions: "
                f"r must be ({S}, {A}), ({S},) or shaped like P"
            )
    rewards = transition_rows(value, layout, "r")
    if rewards.shape != rows.shape:
        raise InputError(f"r must be shaped like P, which has {S} states and {A} actions")
    return _expected(rows, rewards).reshape(S, A)
