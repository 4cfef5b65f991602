"""Result columns made of curves whose laws are known."""

import numpy as np


def saved_times(steps, per_decade=40):
    exponents = np.arange(int(np.log10(steps) * per_decade) + 1) / per_decade
    return np.unique(np.append(np.round(10**exponents), steps)).astype(np.int64)


T = saved_times(10**6)
DEFAULTS = {
    "problem": "bandit",
    "method": "pg",
    "name": "pg",
    "states": 1,
    "actions": 3,
    "gamma": 0.0,
    "eta": 0.4,
    "tau": 0.0,
    "eta.schedule": "constant",
    "tau.schedule": "constant",
    "barrier": 0.0,
    "init": "uniform",
    "policy": "softmax",
    "estimator": "exact",
}
CONSTANTS = {
    "status": "ok",
    "predicted_constant": np.nan,
    "predicted_rate": np.nan,
    "action_gap": 0.1,
    "unique_optimum": 1,
    "reward_min": 0.0,
    "reward_max": 1.0,
    "mu_min": 1.0,
    "rho_is_mu": 1,
    "optimal_mismatch": 1.0,
}


def column(value, runs):
    array = np.array(np.broadcast_to(value, runs))
    return array.astype(object) if array.dtype.kind == "U" else array


def make(gap, t=T, swept=(), **given):
    """Columns for the curves `gap`. A keyword is a column; `swept` names new parameters."""
    gap = np.atleast_2d(gap).astype(float)
    runs = len(gap)
    curves = {key: given.pop(key) for key in list(given) if np.ndim(given[key]) > 1}
    extras = {key: np.array(given.pop(key)) for key in ("target", "target_metric") if key in given}
    values = {"seed": np.arange(runs), "instance": np.arange(runs), "steps": t[-1]}
    columns = {k: column(v, runs) for k, v in (DEFAULTS | CONSTANTS | values | given).items()}
    for key in ("eta", "tau"):
        columns.setdefault(f"{key}_spec", columns[key].astype(str).astype(object))
    parameters = [*DEFAULTS, *swept, "eta_spec", "tau_spec"]
    keys = zip(*(columns[key] for key in [*parameters, "steps"] if key != "eta"), strict=True)
    numbers = {}
    columns["group"] = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    columns["id"] = np.array([f"{row:016x}" for row in range(runs)], object)
    fixed = {"t": t, "gap": gap, "soft_gap": gap, "parameters": parameters, "spec": "steps = 1e6"}
    return columns | fixed | curves | extras
