"""A combination with no meaning is refused, with the reason, before anything is compiled."""

from dataclasses import replace

import pytest
from catalogue import ARMIJO, DECAY, DESIGN, ESCORT, HALVING, LOGLINEAR, POWER, TANH, method
from comparing import loaded_kernels, sweep
from specimens import FIGURE_1, MDP

import fastpg

REFUSED = [
    (method("politex", 0.1, tau=0.1), "tau|entropy"),
    (method("projected_q", 0.1, tau=0.1), "tau|entropy"),
    (method("projected_pg", 0.1, tau=HALVING), "tau|entropy"),
    (method("spma", 0.1, tau=0.1), "tau|entropy"),
    (method("npg", 0.1, barrier=0.1), "barrier"),
    (method("nesterov", 0.1, barrier=0.1), "barrier"),
    (method("politex", 0.1, barrier=0.1), "barrier"),
    (method("npg", 0.1, policy=TANH), "mlp"),
    (method("npg", 0.1, policy=ESCORT), "escort"),
    (method("projected_pg", 0.1, policy=LOGLINEAR), "loglinear|policy"),
    (method("spma", 0.1, policy=ESCORT), "escort|policy"),
    (method("politex", 0.1, estimator="reinforce"), "reinforce"),
    (method("nesterov", 0.1, estimator="td"), "td"),
    (method("nesterov", 0.1, tau=HALVING), "tau"),
    (method("pg", ARMIJO, barrier=0.1), "barrier"),
    (method("npg", ARMIJO), "pg"),
    (method("pg", ARMIJO, estimator="reinforce"), "exact"),
    (method("pg", ARMIJO, tau=HALVING), "tau"),
    (method("pg", 0.1, tau=DECAY), "eta"),
    (method("pg", HALVING), "halving"),
    (method("pg", 0.1, tau=POWER), "power"),
    (method("npg"), "eta"),
    (method("gnpg", "theory"), "eta"),
    (method("pg", "theory", policy=LOGLINEAR), "theory"),
    (method("pg", "1/tau"), "eta"),
    (method("pg", -0.1), "eta"),
    (method("pg", 0.1, tau=-0.1), "tau"),
    (method("pg", 0.1, beta=0.9), "beta"),
    (method("pg", 0.1, estimator={"kind": "exact", "batch": 4}), "batch"),
    (method("pg", 0.1, estimator="noisy"), "epsilon"),
    (method("pg", 0.1, estimator=DESIGN | {"rollouts": 0}), "rollouts"),
    (method("pg", 0.1, policy=LOGLINEAR | {"features": [[1.0], [2.0]]}), "features"),
    (method("pg", 0.1, policy=LOGLINEAR | {"features": "file"}), "features"),
    (method("pg", 0.1, policy=LOGLINEAR, init={"worst": 3}), "init"),
    (method("pg", 0.1, init={"theta": [1.0, 2.0]}), "theta"),
    (method("pg", 0.1, init={"policy": [[0.5, 0.4, 0.4]] * 4}), "policy"),
    (method("gradient", 0.1), "gradient"),
]


def assert_refused(m, keys, reason, **settings):
    before = loaded_kernels()
    with pytest.raises(fastpg.InputError, match=reason):
        sweep(m, keys, 5, **settings)
    assert loaded_kernels() == before


@pytest.mark.parametrize(("keys", "reason"), REFUSED)
def test_meaningless_methods(keys, reason):
    assert_refused(MDP, keys, reason)


def test_theory_needs_rewards_in_the_unit_interval():
    assert_refused(replace(MDP, r=MDP.r * 3), method("pg", "theory"), "rescale")


def test_projected_pg_has_no_theory_step_on_a_bandit():
    assert_refused(FIGURE_1, method("projected_pg"), "eta")


def test_decay_needs_an_action_gap():
    assert_refused(replace(MDP, r=MDP.r * 0), method("pg", tau=DECAY), "gap|Delta")


def test_zeta_needs_entropy():
    assert_refused(MDP, method("pg", 0.1), "tau", record=["zeta"])
