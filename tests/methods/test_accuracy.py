"""Gaps against the mpmath twin, far below what a float64 difference of values can resolve."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from catalogue import method
from comparing import GAPS, assert_matches, sweep, twin_of
from numpy.testing import assert_allclose
from specimens import FIGURE_1, MDP, random_problem, with_absorbing_states, with_ties

PROBLEMS = {
    "plain": MDP,
    "ties": with_ties(random_problem(2)),
    "absorbing": with_absorbing_states(random_problem(3)),
    "far-sighted": random_problem(4, gamma=0.999),
    "myopic": random_problem(5, gamma=0.0),
    "large-rewards": replace(random_problem(6), r=random_problem(6).r * 1e3 - 4e4),
}
each_problem = pytest.mark.parametrize("m", PROBLEMS.values(), ids=PROBLEMS)


def action_gap(m):
    return naive.constants(m)["action_gap"]


def check(m, keys, steps, metrics, digits=50):
    results = sweep(m, keys, steps)
    trace = twin_of(results, 0, m, keys, digits)
    assert_matches(results, 0, trace, metrics)
    assert (results["gap"] >= 0).all() and (results["soft_gap"] >= 0).all()
    return trace


@each_problem
@pytest.mark.parametrize("tau", [0.0, 1e-3, 0.3])
def test_pg(m, tau):
    eta = 5 * (1 - m.gamma) / np.ptp(m.r)
    keys = method("pg", eta, tau=tau, init="random")
    trace = check(m, keys, 60, [*GAPS, "soft_gap", "grad_norm", "c"])
    assert trace["soft_gap"][-1] < trace["soft_gap"][0] / 2


@each_problem
def test_npg_far_below_1e_60(m):
    keys = method("npg", 6 * (1 - m.gamma) / action_gap(m))
    trace = check(m, keys, 45, [*GAPS, "grad_norm", "kl"], digits=220)
    assert 0 < trace["gap"][-1] < 1e-90


@each_problem
@pytest.mark.parametrize("tau", [1e-3, 0.3])
def test_soft_gaps_down_to_1e_20(m, tau):
    keys = method("npg", 0.4 * (1 - m.gamma) / tau, tau=tau, init="random")
    results = sweep(m, keys, 80)
    expected = twin_of(results, 0, m, keys, digits=70)["soft_gap"]
    assert expected[-1] < 1e-20
    for floor, rtol in [(1e-8, 1e-9), (1e-21, 1e-3)]:
        above = expected > floor
        assert_allclose(results["soft_gap"][0, above], expected[above], rtol=rtol)
    assert (results["soft_gap"] >= 0).all() and results["soft_gap"][0, -1] < 1e-20


def test_pg_with_entropy_down_to_1e_20():
    keys = method("pg", 1.0, tau=1.0)
    results = sweep(FIGURE_1, keys, 180, record=[])
    expected = twin_of(results, 0, FIGURE_1, keys, digits=60)["soft_gap"]
    above = expected > 1e-21
    assert not above.all()
    assert_allclose(results["soft_gap"][0, above], expected[above], rtol=1e-3)


@pytest.mark.parametrize("steps", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("m", "eta"), [(FIGURE_1, 0.4), (MDP, 0.05)], ids=["bandit", "mdp"])
def test_small_steps_do_not_drift(m, eta, steps):
    keys = method("pg", eta)
    results = sweep(m, keys, steps, record=[], save_at={"per_decade": 10})
    assert_matches(results, 0, twin_of(results, 0, m, keys), ["gap", "c"])


def test_the_comparison_notices_an_error_of_1e_8():
    results = sweep(MDP, method("npg", 0.1), 20)
    with pytest.raises(AssertionError, match="gap"):
        assert_matches(results, 0, naive.run(MDP, method("npg", 0.1 + 1e-9), 20), ["gap"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    m = random_problem(100 + seed, 6, 4, gamma=rng.choice([0.3, 0.9, 0.99, 0.999]))
    m = [m, with_ties(m), with_absorbing_states(m)][seed % 3]
    check(m, method("pg", 3 * (1 - m.gamma), init="random"), 100, GAPS)
    check(m, method("npg", 5 * (1 - m.gamma) / action_gap(m)), 50, GAPS, digits=200)


@pytest.mark.parametrize(("gamma", "offset"), [(0.999999, 0.0), (0.8, 1e9), (0.8, -1e12)])
def test_a_large_constant_in_the_values_costs_no_digits(gamma, offset):
    m = random_problem(3, gamma=gamma)
    check(replace(m, r=m.r + offset), method("npg", 1 - gamma), 20, GAPS, digits=80)
