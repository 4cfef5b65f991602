"""Estimating q with linear features from rollouts at the points of a G-optimal design."""

from typing import Any

import numpy as np

from fastpg.kernels.arrays import copy, multiply
from fastpg.kernels.lanes import Lanes, any_lane, maximum, where
from fastpg.kernels.parts import Run, given, scratch, state
from fastpg.kernels.softmax import if_available
from fastpg.methods.component import Runs
from fastpg.methods.estimators import GuessedQ, Guessing
from fastpg.methods.features import WithFeatures
from fastpg.methods.sampling import prepare_draws
from fastpg.problems.stack import Shape
from fastpg.schema import Count

SLACK = 1e-3
MOST_ITERATIONS = 100_000


def g_optimal(features: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights on at most d (d+1) / 2 rows of `features`, and max |phi| in the norm of G^-1.

    By Kiefer and Wolfowitz the least such maximum is sqrt(d), for features of rank d. Frank-Wolfe
    with away steps gets within 0.05% of it.
    """
    rank = np.linalg.matrix_rank(features)
    x = np.linalg.svd(features, full_matrices=False)[0][:, :rank]
    weights = _spanning_rows(x) / max(rank, 1)
    for _ in range(MOST_ITERATIONS if rank > 1 else 0):
        spread = _leverages(x, weights)
        best, worst = spread.argmax(), np.where(weights > 0, spread, np.inf).argmin()
        if spread[best] <= rank * (1 + SLACK):
            break
        row = best if spread[best] - rank >= rank - spread[worst] else worst
        drop = -weights[row] / (1 - weights[row])
        step = (spread[row] / rank - 1) / (spread[row] - 1) if spread[row] > 1 else drop
        weights *= 1 - max(step, drop)
        weights[row] = weights[row] + step if step > drop else 0.0
    weights = _thinned(x, weights)
    return weights, float(np.sqrt(_leverages(x, weights).max()))


def _leverages(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ((x @ np.linalg.inv(x.T @ (weights[:, None] * x))) * x).sum(1)


def _spanning_rows(x: np.ndarray) -> np.ndarray:
    """1 for each row that greedy Gram-Schmidt picks."""
    chosen = np.zeros(len(x))
    for _ in range(x.shape[1]):
        sizes = (x * x).sum(1)
        chosen[row := sizes.argmax()] = 1
        x = x - np.outer(x @ x[row], x[row] / sizes[row])
    return chosen


def _thinned(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Caratheodory: shift weight along directions that keep G and do not raise the total."""
    rows, columns = np.triu_indices(x.shape[1])
    while len(support := np.flatnonzero(weights)) > len(rows):
        support = support[: len(rows) + 1]
        direction = np.linalg.svd(x[support][:, rows] * x[support][:, columns])[0][:, -1]
        direction = direction if direction.sum() >= 0 else -direction
        room = np.where(direction > 0, weights[support] / np.maximum(direction, 1e-300), np.inf)
        weights[support] = np.maximum(weights[support] - room.min() * direction, 0)
        weights[support[room.argmin()]] = 0
    return weights / (weights.sum() or 1)


class Regression(GuessedQ):
    design_features = given("SA", "E")
    design_pair = given("points")  # -1 beyond a run's own design
    fitter = given("E", "points")  # from values at the points to the weighted least-squares fit
    observed = scratch("points")
    coefficients = scratch("E")
    fitted = scratch("S", "A")
    exact_q = scratch("S", "A")
    feature_error = state()
    rewound = scratch(4, kind="bits")

    def guess_q(m: Run, s: int, a: int) -> Lanes:
        return m.fitted[s, a]

    def learn(m: Run) -> None:
        measure_feature_error(m)
        prepare_draws(m)
        for point in range(m.points):
            active = m.design_pair[point] >= 0.0
            m.observed[point] = 0.0
            if any_lane(active):
                # A draw without a mask is faster, so the other runs draw too, and then rewind.
                copy(m.generator, m.rewound)
                mean = roll_out(m, maximum(m.design_pair[point], 0.0))
                m.observed[point] = where(active, mean, 0.0)
                for k in range(4):
                    m.generator[k] = where(active, m.generator[k], m.rewound[k])
        fit(m)


def roll_out(m: Run, first: Lanes) -> Lanes:
    """The mean discounted return from the pair `first`."""
    total = 0.0
    for _ in range(m.rollouts):
        pair, discount = first, 1.0
        total = total + m.draw_reward(pair, True)
        if not m.bandit:
            for _ in range(m.rollout_steps - 1):
                pair = m.draw_pair(m.draw_successor(pair, True), True)
                discount = discount * m.gamma
                total = total + discount * m.draw_soft_reward(pair, True)
    return total / m.rollouts


def fit(m: Run) -> None:
    multiply(m.fitter, m.observed, m.coefficients)
    multiply(m.design_features, m.coefficients, m.fitted)


def measure_feature_error(m: Run) -> None:
    """The error that the fit would have with exact values at the points."""
    for s in range(m.S):
        for a in range(m.A):
            m.exact_q[s, a] = m.real_q[s, a]
    for point in range(m.points):
        m.observed[point] = m.exact_q[maximum(m.design_pair[point], 0.0)]
    fit(m)
    for s in range(m.S):
        for a in range(m.A):
            error = if_available(m, s, a, abs(m.fitted[s, a] - m.exact_q[s, a]), 0.0)
            m.feature_error = maximum(error, m.feature_error)


class GDesign(WithFeatures, Guessing):
    """q^ is linear in features, fitted to rollouts from a G-optimal design."""

    label, kernels, samples = "g_design", (Regression,), True
    rollouts: Count
    horizon: Count

    def sizes(self, shape: Shape) -> dict[str, int]:
        d = self.width(shape)
        points = min(shape.states * shape.actions, d * (d + 1) // 2)
        return {"E": d, "points": points, "rollouts": self.rollouts, "rollout_steps": self.horizon}

    @property
    def needs_values(self) -> bool:
        return True  # for `feature_error`

    def draws(self, shape: Shape, gamma: float) -> float:
        return self.sizes(shape)["points"] * self.rollouts * self.horizon

    def inputs(self, runs: Runs) -> dict[str, Any]:
        available = runs.available.reshape(len(runs.problems), -1, 1)
        features = self.matrix(runs) * available
        points = self.sizes(runs.problems.shape)["points"]
        known: dict[bytes, tuple[Any, ...]] = {}
        for matrix in features:
            if matrix.tobytes() not in known:
                known[matrix.tobytes()] = _design(matrix, points)
        columns = zip(*(known[matrix.tobytes()] for matrix in features), strict=True)
        names = "design_pair", "fitter", "design_rank", "design_norm"
        designs = {name: np.array(column) for name, column in zip(names, columns, strict=True)}
        return super().inputs(runs) | designs | {"design_features": features}


def _design(features: np.ndarray, points: int) -> tuple[Any, ...]:
    weights, norm = g_optimal(features)
    support = np.flatnonzero(weights)
    root, spare = np.sqrt(weights[support]), points - len(support)
    fitter = np.linalg.pinv(root[:, None] * features[support], rtol=1e-12) * root
    pairs = np.pad(support, (0, spare), constant_values=-1)
    return pairs, np.pad(fitter, ((0, 0), (0, spare))), np.linalg.matrix_rank(features), norm
