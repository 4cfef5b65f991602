"""Sampled estimators, by seeded statistical tests. Each has a control that must fail."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from catalogue import BERNOULLI, CATALOGUE, GAUSSIAN, method, reinforce
from comparing import sweep, twin
from numpy.testing import assert_array_equal
from scipy import stats
from specimens import MDP

LEVEL = 1e-3


def first_steps(m, keys, seeds):
    """theta_2 of each seed: (seeds, parameters)."""
    results = sweep(m, keys, 2, seeds=seeds)
    return np.array([results.theta(row).ravel() for row in range(seeds)])


def p_value(samples, mean):
    """Of the hypothesis that every column has its mean, with Bonferroni's correction."""
    return stats.ttest_1samp(samples, mean).pvalue.min() * samples.shape[1]


@pytest.mark.parametrize(
    ("baseline", "tau"),
    [
        ("none", 0.3),
        pytest.param("none", 0.0, marks=pytest.mark.slow),
        pytest.param("value", 0.0, marks=pytest.mark.slow),
        pytest.param("value", 0.3, marks=pytest.mark.slow),
    ],
)
def test_reinforce_is_unbiased(baseline, tau):
    start = {"theta": np.random.default_rng(0).normal(size=(4, 3)).tolist()}
    exact = method("pg", 1.0, tau=tau, init=start)
    samples = first_steps(MDP, exact | {"estimator": reinforce(baseline, 4000)}, 200)
    assert p_value(samples, twin(MDP, exact, 2)["theta"][1]) > LEVEL
    for biased in (replace(MDP, gamma=0.78), replace(MDP, mu=MDP.rho)):
        assert p_value(samples, twin(biased, exact, 2)["theta"][1]) < LEVEL


def test_the_gradient_bandit_is_unbiased():
    exact = method("pg", 1.0, init={"policy": [0.2, 0.3, 0.5]})
    samples = first_steps(BERNOULLI, exact | {"estimator": "reinforce"}, 4000)
    assert p_value(samples, twin(BERNOULLI, exact, 2)["theta"][1]) > LEVEL
    assert p_value(samples, twin(naive.bandit([1, 0.7, 0.1]), exact, 2)["theta"][1]) < LEVEL


def rewards_drawn(mean, noise, count=3000):
    """One reward per seed. From the uniform start, the sampled arm's logit moves by 2 R / 3."""
    m = naive.bandit([mean] * 3, noise=noise)
    thetas = first_steps(m, method("pg", 1.0, estimator=reinforce("mean", 1)), count)
    return 1.5 * thetas[np.arange(count), np.abs(thetas).argmax(1)]


def test_gaussian_noise():
    rewards = rewards_drawn(0.3, GAUSSIAN.noise)
    assert stats.kstest(rewards, stats.norm(0.3, 0.4).cdf).pvalue > LEVEL
    assert stats.kstest(rewards, stats.norm(0.3, 0.5).cdf).pvalue < LEVEL


@pytest.mark.parametrize(("mean", "concentration"), [(0.3, 10.0), (0.5, 1.0), (0.1, 4.0)])
def test_beta_noise(mean, concentration):
    rewards = rewards_drawn(mean, {"kind": "beta", "concentration": concentration})
    shape = np.array([mean, 1 - mean]) * concentration
    assert stats.kstest(rewards, stats.beta(*shape).cdf).pvalue > LEVEL
    assert stats.kstest(rewards, stats.beta(*shape * 1.6).cdf).pvalue < LEVEL


@pytest.mark.parametrize("mean", [0.0, 1.0])
def test_beta_noise_at_the_ends_is_certain(mean):
    assert rewards_drawn(mean, {"kind": "beta", "concentration": 4.0}, 8) == pytest.approx(mean)


@pytest.mark.parametrize("name", ["gradient-bandit", "npg-reinforce", "npg-td", "politex-design"])
def test_random_numbers_depend_on_the_seed_alone(name):
    m, keys = CATALOGUE[name]
    plain = sweep(m, keys, 50, seeds=11)["gap"]
    order = [9, 4, 0, 10, 3]
    grid = sweep(m, keys | {"init": [{"worst": 1}, "uniform"]}, 50, seeds=order, jobs=2)
    assert_array_equal(grid["gap"][5:], plain[order])
    assert len(np.unique(plain[:, -1])) == 11
