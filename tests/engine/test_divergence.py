"""A NaN in theta is noticed at once, whatever evaluates the policy."""

import numpy as np

import fastpg


@fastpg.rule
def fails_late(theta, grad, eta, t):
    for i in range(theta.size):
        theta[i] += eta * grad[i]
    if t == 3000:
        theta[0] = fastpg.sqrt(-eta)


def test_extrapolation_does_not_outlive_a_run():
    problem, method = (
        fastpg.Garnet(states=9, actions=2, gamma=0.9),
        fastpg.Method(fails_late, eta=0.01),
    )
    results = fastpg.run(problem, method, steps=3002, save_at=[3000, 3001])
    assert results["status"][0] == "diverged"
    assert np.isfinite(results["gap"][0]).tolist() == [True, True, False, False]


def test_a_diverged_run_hits_no_target():
    targets = {"gap": [1e-9], "entropy": [1e-9], "optimal_prob": [0.3, 0.99]}
    results = fastpg.run(
        fastpg.Bandit(rewards=[1, 0.5, 0]), fastpg.SPMA(eta=5), steps=9, targets=targets
    )
    assert results["status"][0] == "diverged"
    assert results["hitting_time"][0].tolist() == [-1, -1, 1, -1]
