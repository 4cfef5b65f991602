"""Each check against traces just inside and just outside a bound that is worked out here."""

from math import log, sqrt

import numpy as np
import pytest
from synthetic import make, saved_times

from fastpg import analysis
from fastpg.analysis.theorems import THEOREMS

T = saved_times(10**4)
MDP = {"states": 4, "actions": 3, "gamma": 0.5, "mu_min": 0.2, "optimal_mismatch": 2.0}
POLITEX = MDP | {"method": "politex", "eta": 0.5 * sqrt(2 * log(3) / 1e4)}
DESIGN = {"estimator": "g_design", "estimator.rollouts": 50, "estimator.horizon": 4}
DESIGN |= {"design_rank": 3, "design_norm": 1.75, "feature_error": 0.01}
SOFT_RATE = 0.5**4 * 0.2 * 0.3**2 / ((8 / 0.5 + 4 + 8 * log(3)) * 4 * 2)


def flat(value):
    return np.full((1, len(T)), value)


# theorem: its metric, its bound, 1 for an upper bound or -1, and the run
CASES = {
    "Bandit bound": ("gap", 80 / T, 1, {"c": flat(0.25)}),
    "Bandit bound, uniform": ("gap", 45 / T, 1, {}),
    "Theorem 4": ("gap", 1310720 / T, 1, MDP | {"eta": 1 / 64, "c": flat(0.25)}),
    "Theorem 6": (
        "soft_gap",
        20 * (1 + log(3) / 2) * np.exp(-SOFT_RATE * (T - 1)),
        1,
        MDP | {"tau": 0.5, "eta": 0.125 / (10 + 4 * log(3)), "soft_c": flat(0.3)},
    ),
    "Lemma 8": ("grad_norm", 0.05 / T, -1, MDP | {"optimal_prob": flat(0.3), "mismatch": flat(3)}),
    "Lemma 15": (
        "grad_norm",
        0.01 / np.sqrt(T),
        -1,
        MDP | {"tau": 0.5, "min_prob": flat(0.1), "mismatch": flat(5)},
    ),
    "Lemma 28": ("grad_norm", 60 * sqrt(2) / T, 1, MDP | {"rho_is_mu": 0, "gap_mu": 3 / T[None]}),
    "Mirror ascent regret": (
        "state_regret",
        200 * sqrt(2),
        1,
        MDP | {"method": "projected_q", "eta": sqrt(2) / 600},
    ),
    "Politex regret": ("state_regret", 200 * sqrt(2 * log(3)), 1, POLITEX),
    "Politex gap": (
        "sup_mixture_gap",
        0.04 * sqrt(2 * log(3)) + 0.4,
        1,
        POLITEX | {"estimate_error": flat(0.1)},
    ),
    "Design error": (
        "estimate_error",
        0.01 + 3.5 * (1 / 16 + sqrt(log(12e10) / 100)),
        1,
        POLITEX | DESIGN,
    ),
    "NPG bound": ("gap", (log(3) / 0.4 + 4) / np.maximum(T - 1, 1), 1, MDP | {"method": "npg"}),
}


def verdict(theorem, gap=1 / T, **columns):
    return analysis.check(make(gap, T, **columns)).set_index("theorem").loc[theorem]


def test_every_theorem_has_a_case():
    assert {theorem.name for theorem in THEOREMS} == {*CASES, "Theorem 8"}


@pytest.mark.parametrize("theorem", CASES)
def test_a_bound_is_held_to_the_digit(theorem):
    metric, bound, side, run = CASES[theorem]
    trace = flat(1.0) * bound / 1.001**side
    inside = verdict(theorem, **run | {metric: trace})
    assert inside.verdict == "holds"
    assert inside.looseness == pytest.approx(1.001, rel=1e-9)
    trace[0, -1] *= 1.002**side
    outside = verdict(theorem, **run | {metric: trace})
    assert (outside.verdict, outside.t) == ("violated", 10**4)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"eta": 0.5}, "eta is not 2/5"),
        ({"eta.schedule": "power"}, "not constant"),
        ({"reward_max": 2.0}, "rewards"),
        ({"reward_min": -0.1}, "rewards"),
        ({"mu_min": 0.0}, "mu is 0"),
        ({"tau": 0.1}, "tau"),
        ({"barrier": 0.1}, "barrier"),
        ({"estimator": "reinforce"}, "estimated"),
        ({"policy": "escort"}, "tabular"),
        ({"method": "npg"}, "not pg"),
        ({"gamma": 0.5}, "not a bandit"),
        ({"init": "random"}, "not uniform"),
    ],
)
def test_a_failed_assumption_is_named(change, reason):
    found = verdict("Bandit bound, uniform", 1e3 / T, **change)
    assert found.verdict == "not applicable"
    assert reason in found.reason


def test_missing_metrics_are_named():
    found = verdict("Lemma 8", **MDP, optimal_prob=flat(0.5), mismatch=flat(np.nan))
    assert (found.verdict, found.reason) == ("not recorded", "record grad_norm, mismatch")


def test_divergence_at_the_theory_step_is_a_violation():
    found = verdict("Bandit bound, uniform", np.where(T < 100, 1 / T, np.nan), status="diverged")
    assert (found.verdict, found.t) == ("violated", 100)


def test_the_rounding_floor_is_not_held_against_a_bound():
    run = {"tau": 0.5, "min_prob": flat(0.3), "grad_norm": flat(0.0)}
    assert verdict("Lemma 15", flat(1e-25), **run).verdict == "holds"
    assert verdict("Lemma 15", flat(1e-15), **run).verdict == "violated"


def test_the_lower_bound_holds_only_eventually():
    late = verdict("Theorem 8", 1 / (22026 + 2 * T), action_gap=1.0)
    assert (late.verdict, late.t) == ("holds", T[T > 5506][0])
    early = verdict("Theorem 8", 1 / (1e6 + 2 * T), action_gap=1.0)
    assert (early.verdict, early.reason) == ("not applicable", "t is not yet large enough")
    assert "tied" in verdict("Theorem 8", unique_optimum=0).reason
    assert "exceed 1" in verdict("Theorem 8", eta=1.5).reason


@pytest.mark.parametrize(("run", "constant"), [({}, 0.01 / 6), (MDP, 0.01 / 384)])
def test_the_lower_bound_rejects_a_trace_that_falls_too_fast(run, constant):
    assert verdict("Theorem 8", 1.01 * constant / T, **run).looseness == pytest.approx(1.01)
    assert verdict("Theorem 8", 0.99 * constant / T, **run).verdict == "violated"
    assert verdict("Theorem 8", np.exp(-0.01 * T), **run).verdict == "violated"


@pytest.mark.parametrize(("gap", "tau", "slope"), [(1 / T, 0, 1), (np.exp(-3e-3 * T), 0.2, 0.5)])
def test_the_degree_is_held_to_its_value(gap, tau, slope):
    for power, expected in {slope: "holds", 1.5 - slope: "violated"}.items():
        found = verdict("Lojasiewicz degree", gap, tau=tau, grad_norm=gap[None] ** power)
        assert found.verdict == expected


def test_the_summary_counts_verdicts_and_names_the_run():
    frame = analysis.check(make([9 / T, np.where(T < 100, 1, 90) / T, 1 / T], T, eta=[0.4, 0.4, 1]))
    table = analysis.check_summary(frame)
    row = table.set_index("theorem").loc["Bandit bound, uniform"]
    assert list(row[["holds", "violated", "not applicable", "looseness"]]) == pytest.approx(
        [1, 1, 1, 5]
    )
    assert "run 0000000000000001 (pg, seed 1) at t = 100" in table.attrs["notes"][1]
