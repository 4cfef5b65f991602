"""The statements that need more than a run's record, on random problems. Each has a control."""

import numpy as np
import pytest
from scipy.special import logsumexp

import fastpg

CASES = [(1, 0.0), (3, 0.3), (4, 0.9)]
ACTIONS = 3


def problems(states, gamma, count=15):
    """Each with logits, and rewards pushed towards 0 and 1, where the curvature is largest."""
    random = np.random.default_rng([states, 7])
    for _ in range(count):
        P = random.dirichlet(np.full(states, 0.3), (states, ACTIONS))
        r, mu = random.beta(0.3, 0.3, (states, ACTIONS)), random.dirichlet(np.ones(states))
        yield fastpg.MDP(P, r, gamma=gamma, mu=mu, layout="SAS"), mu, random.normal(size=r.shape)


def objective(mdp, mu, theta, tau):
    return mu @ fastpg.values(mdp, fastpg.softmax(theta), tau)


def curvatures(mdp, theta, h=1e-5):
    """The spectral norms of the Hessians of the value and of the discounted entropy."""

    def gradients(point):
        plain = fastpg.gradient(mdp, point).ravel()
        return np.array([plain, fastpg.gradient(mdp, point, 1.0).ravel() - plain])

    moves = h * np.eye(theta.size).reshape(-1, *theta.shape)
    hessians = np.array([gradients(theta + move) - gradients(theta - move) for move in moves])
    return np.linalg.norm(hessians / (2 * h), 2, axis=(0, 2))


@pytest.mark.parametrize(("states", "gamma"), CASES)
def test_smoothness(states, gamma):
    found = np.max([curvatures(mdp, theta) for mdp, _, theta in problems(states, gamma, 5)], axis=0)
    stated = np.array([8 if gamma else 2.5, 4 + 8 * np.log(ACTIONS)]) / (1 - gamma) ** 3
    assert (found <= stated).all()
    assert (found > 0.01).all()


def test_the_measured_curvature_is_the_closed_form():
    """With r = (1, 0) the value is a logistic curve, and at theta = 0 the entropy bends by 1/2."""
    mdp = fastpg.MDP(np.ones((1, 2, 1)), [[1.0, 0.0]], gamma=0.0, layout="SAS")
    p = 1 / (1 + np.exp(-1))
    assert curvatures(mdp, np.array([[1.0, 0]]))[0] == pytest.approx(2 * p * (1 - p) * (2 * p - 1))
    assert curvatures(mdp, np.zeros((1, 2)))[1] == pytest.approx(0.5)


@pytest.mark.parametrize("tau", [0.0, 0.3])
@pytest.mark.parametrize(("states", "gamma"), CASES)
def test_the_ascent_lemma(states, gamma, tau):
    def ascends(mdp, mu, theta, eta):
        g = fastpg.gradient(mdp, theta, tau)
        gain = objective(mdp, mu, theta + eta * g, tau) - objective(mdp, mu, theta, tau)
        return gain >= eta * np.sum(g**2) / 2

    eta = (1 - gamma) ** 3 / (8 + tau * (4 + 8 * np.log(ACTIONS))) if gamma or tau else 0.4
    assert all(ascends(*problem, eta) for problem in problems(states, gamma))
    assert not all(ascends(*problem, 1e3) for problem in problems(states, gamma))


@pytest.mark.parametrize("tau", [0.01, 1.0])
@pytest.mark.parametrize(("states", "gamma"), CASES)
def test_path_consistency(states, gamma, tau):
    def residual(mdp, pi):
        V, Q = fastpg.values(mdp, pi, tau), fastpg.action_values(mdp, pi, tau)
        soft_max = tau * logsumexp(Q / tau, axis=1)
        return max(np.abs(V - soft_max).max(), np.abs(pi - np.exp((Q - V[:, None]) / tau)).max())

    for mdp, _, _ in problems(states, gamma):
        pi = fastpg.optimal_policy(mdp, tau)
        assert residual(mdp, pi) < 1e-11
        assert residual(mdp, 0.99 * pi + 0.01 / ACTIONS) > 1e-9


@pytest.mark.parametrize(("eta", "contracts"), [(0.4, True), (5.0, True), (200.0, False)])
def test_the_entropy_contraction_along_real_runs(eta, contracts):
    """|zeta_{t+1}| <= (1 - eta tau min pi) |zeta_t| while eta tau <= 1."""
    results = fastpg.run(
        fastpg.Bandit(actions=20),
        fastpg.PG(eta=eta, tau=0.2, init="random"),
        steps=200,
        seeds=16,
        record=["zeta", "min_prob"],
        save_at={"every": 1},
        jobs=1,
    )
    zeta, factor = results["zeta"], 1 - eta * 0.2 * results["min_prob"]
    assert (zeta[:, 1:] <= (factor * zeta)[:, :-1] + 1e-14).all() == contracts
