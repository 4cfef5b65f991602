"""What every rule, policy, estimator and schedule promises."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from catalogue import CATALOGUE
from comparing import (
    assert_agree,
    assert_matches,
    loaded_kernels,
    metrics_of,
    sweep,
    twin_of,
)
from naive_estimators import ESTIMATORS
from naive_policies import POLICIES
from naive_rules import RULES, SCHEDULES
from numpy.testing import assert_allclose, assert_array_equal
from specimens import MDP, RESTRICTED

STEPS = 20
SIZES = {"dimension", "hidden", "features", "batch", "rollouts", "horizon", "stage", "switch"}
each_method = pytest.mark.parametrize(("m", "method"), CATALOGUE.values(), ids=CATALOGUE)


def retuned(table):
    """The same method with other numbers."""
    return {
        key: retuned(value) if isinstance(value, dict) else value * 0.9
        for key, value in table.items()
        if isinstance(value, float | dict) and key not in SIZES
    }


def merged(table, changes):
    return table | {
        key: merged(table[key], value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def test_the_catalogue_covers_every_part():
    text = repr([method for _, method in CATALOGUE.values()])
    parts = {*RULES, *POLICIES, *ESTIMATORS, *SCHEDULES} - {"softmax", "exact", "constant"}
    assert [part for part in parts if f"'{part}'" not in text] == []


@each_method
def test_matches_the_twin(m, method):
    results = sweep(m, method, STEPS, seeds=[0, 5, 2])
    trace = twin_of(results, 1, m, method, digits=40)
    assert_matches(results, 1, trace, metrics_of(method), atol=1e-14)
    assert_allclose(results.theta(1).ravel(), trace["theta"][-1], rtol=1e-9, atol=1e-12)


@each_method
def test_new_numbers_are_used_without_compiling(m, method):
    sweep(m, method, STEPS)
    before = loaded_kernels()
    other = merged(method, retuned(method))
    m = replace(m, r=m.r * 0.9, gamma=m.gamma * 0.9)
    results = sweep(m, other, STEPS - 5, seeds=[9])
    assert before and loaded_kernels() == before
    assert_matches(results, 0, twin_of(results, 0, m, other), ["gap"], atol=1e-13)


@each_method
def test_a_run_alone_has_the_bits_that_it_has_in_a_grid(m, method):
    neighbour = replace(m, r=m.r**2)
    grid = sweep([neighbour, m], method, STEPS, seeds=5)
    alone = sweep(m, method, STEPS, seeds=[2])
    for name in metrics_of(method):
        assert_array_equal(alone[name][0], grid[name][7], err_msg=name)


def _slow_unless(names):
    return [
        pytest.param(*case, id=name, marks=() if name in names else pytest.mark.slow)
        for name, case in CATALOGUE.items()
    ]


@pytest.mark.parametrize(("m", "method"), _slow_unless({"npg-reinforce"}))
def test_lanes_match_a_single_run(m, method):
    grid = sweep(m, method, STEPS, seeds=6)
    alone = sweep(m, method, STEPS, seeds=[5], lanes=1)
    assert_agree(alone, grid, metrics_of(method), rows=(0, 5))


@pytest.mark.parametrize(("m", "method"), _slow_unless({"pg", "bandit"}))
def test_default_metrics_and_sparse_saving_change_nothing(m, method):
    # Its soft gap soon falls to where a float64 theta cannot fix nine digits.
    steps = 35 if method is CATALOGUE["npg-entropy"][1] else 60
    results = sweep(m, method, steps, record=[], save_at=[7, 31])
    assert results["t"].tolist() == [1, 7, 31, steps]
    assert_matches(results, 0, twin_of(results, 0, m, method, digits=60), ["gap", "soft_gap"])


@pytest.mark.parametrize("name", ["pg", "pg-entropy", "politex-fresh"])
def test_running_metrics_see_the_steps_between_saved_times(name):
    m, method = CATALOGUE[name]
    results = sweep(m, method, 200, save_at=[90], seeds=[3])
    assert_matches(results, 0, twin_of(results, 0, m, method), metrics_of(method), atol=1e-12)


@pytest.mark.parametrize("name", ["pg", "pg-entropy"])
@pytest.mark.parametrize("m", [MDP, pytest.param(RESTRICTED, marks=pytest.mark.slow)])
def test_constants(name, m):
    method = CATALOGUE[name][1]
    results = sweep(m, method, 2)
    for key, expected in naive.constants(m, method.get("tau", 0)).items():
        assert_allclose(results[key][0], expected, rtol=1e-11, err_msg=key)


def test_hitting_times_are_exact():
    m, method = CATALOGUE["npg-entropy"]
    targets = {"gap": [1.0, 0.3, 1e-3], "soft_gap": [9.0, 1e-6], "optimal_prob": [0.3, 0.999]}
    results = sweep(m, method, 60, seeds=5, targets=targets, record=[], save_at=[30])
    for row in range(5):
        trace = twin_of(results, row, m, method)
        pairs = zip(results["target_metric"], results["target"], strict=True)
        expected = [naive.hitting_time(trace, *pair) for pair in pairs]
        assert results["hitting_time"][row].tolist() == expected
        assert {-1, 1} < set(expected)


def test_a_searched_step_size_can_be_a_target():
    m, method = CATALOGUE["pg-armijo"]
    method = method | {"init": {"worst": 6}}
    results = sweep(m, method, 9, record=[], save_at=[9], targets={"step_size": [300, 99, 1e-9]})
    trace = twin_of(results, 0, m, method)
    expected = [naive.hitting_time(trace, "step_size", target) for target in results["target"]]
    assert results["hitting_time"][0].tolist() == expected == [1, 3, -1]


@pytest.mark.parametrize(
    "name", ["pg", "pg-entropy", "politex-fresh", "projected-q", "projected-pg", "spma", "bandit"]
)
def test_theory_steps(name):
    m, method = CATALOGUE[name]
    method = method | {"eta": "theory"}
    results = sweep(m, method, STEPS)
    assert_allclose(results["eta"][0], twin_of(results, 0, m, method)["step_size"][0], rtol=1e-14)


def test_metrics_are_nan_past_a_runs_own_horizon():
    m, method = CATALOGUE["politex-fresh"]
    method = method | {"eta": "theory"}
    results = sweep(m, method, [6, STEPS])
    for row, steps in enumerate(results["steps"]):
        trace = twin_of(results, row, m, method)
        assert_allclose(results["mixture_gap"][row, :steps], trace["mixture_gap"], rtol=1e-11)
        assert np.isnan(results["mixture_gap"][row, steps:]).all()
        assert_allclose(results.theta(row).ravel(), trace["theta"][-1], rtol=1e-11)
