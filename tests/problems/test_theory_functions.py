"""The public functions, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problem_tools import built, dense, random_arrays

import fastpg

PROBLEMS = {
    "dense": lambda: fastpg.MDP(*random_arrays(0, 4, 3), 0.8, mu=[0.1, 0.2, 0.7, 0]),
    "masked": lambda: fastpg.MDP(*random_arrays(1, 14, 3, missing=0.4), 0.8),
    "sparse": lambda: built("garnet", states=26, actions=2, branching=3, gamma=0.8),
}


@pytest.fixture(params=PROBLEMS)
def mdp(request):
    return PROBLEMS[request.param]()


def policy(mdp, theta):
    return fastpg.softmax(np.where(mdp.r > -np.inf, theta, -np.inf))


def logits(mdp):
    return np.random.default_rng(2).normal(size=mdp.r.shape)


@pytest.mark.parametrize("tau", [0, 0.3])
def test_values_and_occupancy_are_the_discounted_sums(mdp, tau):
    pi, available = policy(mdp, logits(mdp)), mdp.r > -np.inf
    paid = np.where(available, mdp.r - tau * np.log(pi + ~available), 0)
    moves = np.einsum("sa,sat->st", pi, dense(mdp))
    visits = sum(np.linalg.matrix_power(mdp.gamma * moves, t) for t in range(170))
    V = visits @ (pi * paid).sum(axis=1)
    ahead = mdp.gamma * dense(mdp) @ V
    assert_allclose(fastpg.values(mdp, pi, tau), V, rtol=1e-11)
    assert_allclose(fastpg.action_values(mdp, pi, tau), mdp.r + ahead, rtol=1e-11)
    advantage = np.where(available, paid + ahead - V[:, None], -np.inf)
    assert_allclose(fastpg.advantages(mdp, pi, tau), advantage, atol=1e-13)
    assert_allclose(fastpg.occupancy(mdp, pi), 0.2 * mdp.mu @ visits, rtol=1e-12)
    pairs = fastpg.state_action_occupancy(mdp, pi, start=np.eye(mdp.states)[1])
    assert_allclose(pairs, 0.2 * visits[1, :, None] * pi, rtol=1e-12)


@pytest.mark.parametrize("tau", [0, 0.3])
def test_gradient_matches_finite_differences(mdp, tau):
    def objective(theta):
        return mdp.mu @ fastpg.values(mdp, policy(mdp, theta), tau)

    theta = logits(mdp)
    nudges = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    slopes = [(objective(theta + nudge) - objective(theta - nudge)) / 2e-5 for nudge in nudges]
    assert_allclose(fastpg.gradient(mdp, theta, tau).ravel(), slopes, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("tau", [0, 0.3])
def test_the_optimal_policy_attains_the_optimal_values(mdp, tau):
    V, pi = fastpg.optimal_values(mdp, tau), fastpg.optimal_policy(mdp, tau)
    assert_allclose(fastpg.values(mdp, pi, tau), V, rtol=1e-12)
    assert fastpg.advantages(mdp, pi, tau).max() < 1e-12


def test_softmax_jacobian():
    theta = np.array([0.3, -1.0, 2.0])
    slopes = [fastpg.softmax(theta + h) - fastpg.softmax(theta - h) for h in 1e-6 * np.eye(3)]
    assert_allclose(fastpg.softmax_jacobian(fastpg.softmax(theta)), np.array(slopes) / 2e-6, 1e-7)
    assert fastpg.softmax_jacobian(fastpg.softmax([[1000, 900]]))[0, 0, 0] / np.exp(-100) == (
        pytest.approx(1)
    )


def test_gradient_on_a_plateau_does_not_cancel():
    g = fastpg.gradient(built("bandit", rewards=[1, 0.5]), [0, 100])
    assert_allclose(g, np.exp(-100) * np.array([0.5, -0.5]), rtol=1e-13)


def test_the_value_is_not_concave_in_theta():
    mdp, far = built("bandit", rewards=[1, 0.9, 0.1]), np.log([9, 16, 25])
    left, middle, right = (fastpg.values(mdp, fastpg.softmax(x * far))[0] for x in (0, 0.5, 1))
    assert_allclose([middle, (left + right) / 2], [71 / 120, 1777 / 3000], rtol=1e-14)
    assert middle < (left + right) / 2


@pytest.mark.parametrize(
    ("pi", "tau", "message"),
    [
        ([1, 0], 0, "pi has the shape"),
        ([0.5, 0.2, 0], 0, "no distribution"),
        ([0.5, 0, 0.5], 0, "action 2, which is unavailable"),
        ([1, 0, 0], -1, "tau = -1"),
    ],
)
def test_refusals(pi, tau, message):
    with pytest.raises(fastpg.InputError, match=message):
        fastpg.values(built("bandit", rewards=[1, 0, -np.inf]), pi, tau)
