"""The twin is the oracle of the other tests, so it answers to known values first."""

import mpmath
import naive
import naive_theory as theory
import numpy as np
import pytest
from naive_estimators import Xoshiro
from naive_rules import project
from numpy.testing import assert_allclose
from specimens import FEATURES, FIGURE_1, MDP, random_problem


def test_optimal_values_of_pymdptoolbox_small():
    P = np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]).transpose(1, 0, 2)
    m = naive.problem(P, [[5, 10], [-1, 2]], 0.9)
    assert_allclose(theory.optimum(m).v, [42.4418604651163, 36.0465116279070], rtol=1e-13)


def test_optimal_values_of_putermans_example_with_an_unavailable_action():
    P = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]
    m = naive.problem(P, [[5, 10], [-1, -np.inf]], 0.95)
    assert_allclose(theory.optimum(m).v, [-60 / 7, -20], rtol=1e-13)


def test_soft_optimum_is_path_consistent():
    soft = theory.optimum(MDP, 0.3)
    assert_allclose(soft.v, 0.3 * np.log(np.exp(soft.q / 0.3).sum(1)), rtol=1e-13)


def test_good_start_of_figure_1():
    method = {"kind": "pg", "eta": 0.4, "init": {"policy": [0.05, 0.01, 0.94]}}
    trace = naive.run(FIGURE_1, method, 200)
    assert naive.hitting_time(trace, "optimal_prob", 0.5) == 36
    assert naive.hitting_time(trace, "gap", 0.01) == 177


def test_generator_gives_the_reference_outputs():
    rng = Xoshiro([1, 2, 3, 4])
    assert [rng.word() for _ in range(4)] == [
        41943041,
        58720359,
        3588806011781223,
        3591011842654386,
    ]


def test_projection_onto_the_simplex():
    m = naive.bandit([0, 0, 0, -np.inf])
    assert_allclose(project(m, np.array([[0.9, 0.5, -1.0, 7.0]])), [0.7, 0.3, 0, 0])


@pytest.mark.parametrize(
    ("policy", "size"),
    [
        ("softmax", 12),
        ({"kind": "escort", "p": 3}, 12),
        ({"kind": "loglinear", "features": FEATURES}, 3),
        ({"kind": "mlp", "features": FEATURES, "hidden": [3, 2]}, 22),
        ({"kind": "mlp", "features": FEATURES, "hidden": [4], "activation": "relu"}, 20),
    ],
)
def test_gradient_is_the_derivative_of_the_objective(policy, size):
    theta = np.random.default_rng(0).normal(size=size)
    method = {"kind": "pg", "eta": 1, "tau": 0.2, "policy": policy, "init": {"theta": theta}}
    with mpmath.workdps(40):
        run = naive.Run(theory.exactly(random_problem(1, unavailable=True)), method)
        nudges = theory.to_mpmath(1e-20 * np.eye(size))
        slopes = [(run.gap_at(run.theta) - run.gap_at(run.theta + h)) / 1e-20 for h in nudges]
        gradient = run.exact_at(run.theta).g
    assert_allclose(gradient.astype(float), np.array(slopes, float), rtol=1e-14, atol=1e-18)


@pytest.mark.parametrize("kind", ["pg", "npg", "projected_q", "gnpg", "spma", "nesterov"])
def test_float64_and_mpmath_agree(kind):
    method = {"kind": kind, "eta": 0.2}
    plain, exact = naive.run(MDP, method, 8), naive.run(MDP, method, 8, digits=30)
    for name in exact:
        assert_allclose(plain[name], exact[name], rtol=1e-10, atol=1e-13, err_msg=name)
