"""What the update sees in place of the exact advantage and occupancy."""

from math import inf
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fastpg.kernels.lanes import Lanes, maximum, minimum, unroll, where
from fastpg.kernels.parts import Alias, Run, formula, given, hook, scratch, state
from fastpg.kernels.random import Generator, uniform
from fastpg.kernels.softmax import if_available
from fastpg.methods.component import Component, Runs
from fastpg.methods.objective import logit_gradient
from fastpg.methods.sampling import prepare_draws
from fastpg.problems.stack import Shape
from fastpg.schema import ANY_CASE, Count, NonNegative, Positive


class Estimator(Component):
    samples: ClassVar[bool] = False
    """Whether it draws from the problem."""
    exact_occupancy: ClassVar[bool] = True
    """Whether the update sees the true occupancy."""

    @property
    def needs_values(self) -> bool:
        """Whether each step needs the policy's exact values."""
        return not self.samples

    def draws(self, shape: Shape, gamma: float) -> float:
        """About how many transitions it samples in a step."""
        return 0


class Exact(Estimator):
    """The true advantage and occupancy."""

    class Kernel:
        advantage = Alias("exact_advantage")
        occupancy = Alias("exact_occupancy")
        slope = Alias("exact_slope")

        @formula()
        def q_error(m: Run) -> Lanes:
            return 0.0

    label, kernels = "exact", (Kernel,)


class RealValues:
    """Shaping undone: a shaped value would hand an estimator a perfect baseline."""

    optimal_value = given("S")

    @formula("S", "A")
    def real_q(m: Run, s: int, a: int) -> Lanes:
        if m.bandit:
            return m.optimal_value[s] - m.loss[s, a]
        return m.optimal_value[s] - m.loss[s, a] - m.gamma * (m.future[s, a] - m.entropy_shift)

    @formula()
    def entropy_shift(m: Run) -> Lanes:
        """What a scheduled tau adds to every deficit; see `cost`."""
        if m.entropic and not m.soft:
            return m.tau * m.log_actions * m.horizon
        return 0.0


class GuessedQ(RealValues):
    """An estimator that gives q^ by `guess_q`, and keeps the exact occupancy."""

    guess = scratch("S", "A")  # q^ - tau log pi, up to a constant in each state
    lead_guess = scratch("S")
    mean_guess = scratch("S")  # relative to the lead's
    q_error = scratch()
    occupancy = Alias("exact_occupancy")
    q_floor = given()
    q_ceiling = given()

    @formula("S", "A")
    def advantage(m: Run, s: int, a: int) -> Lanes:
        return if_available(m, s, a, (m.guess[s, a] - m.lead_guess[s]) - m.mean_guess[s], 0.0)

    @formula("S", "A")
    def slope(m: Run, s: int, a: int) -> Lanes:
        return logit_gradient(m, m.occupancy, m.advantage, s, a)

    @hook
    def estimate(m: Run) -> None:
        m.learn()
        worst = 0.0
        for s in range(m.S):
            worst = maximum(guess_state(m, s), worst)
        m.q_error = worst

    def learn(m: Run) -> None:
        """What it does once per step, before `guess_q`."""


def guess_state(m: Run, s: int) -> Lanes:
    """Return the largest error of q^ in this state, if that is tracked."""
    if m.few_actions:
        unroll()
    lead = worst = 0.0
    for a in range(m.A):
        q = m.guess_q(s, a)
        if m.clips:
            q = maximum(m.q_floor, minimum(m.q_ceiling, q))
        if m.tracks_values:
            worst = maximum(if_available(m, s, a, abs(q - m.real_q[s, a]), 0.0), worst)
        if m.entropic:
            q = q - m.tau * (m.logit[s, a] - m.lead_logit[s])
        m.guess[s, a] = q
        lead = where(m.lead[s] == a, q, lead)
    mean = 0.0
    for a in range(m.A):
        mean += m.weight[s, a] * (m.guess[s, a] - lead)
    m.lead_guess[s], m.mean_guess[s] = lead, mean * m.scale[s]
    return worst


class Guessing(Estimator):
    def inputs(self, runs: Runs) -> dict[str, Any]:
        r, horizon = runs.problems.r, 1 / (1 - runs.problems.gamma)
        low = np.where(runs.available, r, inf).min((1, 2))
        return {"q_floor": low * horizon, "q_ceiling": r.max((1, 2)) * horizon}


class FreshError(GuessedQ, Generator):
    epsilon = given(source="estimator.epsilon")

    def guess_q(m: Run, s: int, a: int) -> Lanes:
        return m.real_q[s, a] + m.error(s, a)

    def error(m: Run, s: int, a: int) -> Lanes:
        return m.epsilon * (2.0 * uniform(m, True) - 1.0)


class FixedError(FreshError):
    fixed_error = state("S", "A")

    @hook
    def start(m: Run) -> None:
        for i in range(m.SA):
            m.fixed_error[i] = m.epsilon * (2.0 * uniform(m, True) - 1.0)

    def error(m: Run, s: int, a: int) -> Lanes:
        return m.fixed_error[s, a]


class AdversarialError(FreshError):
    def error(m: Run, s: int, a: int) -> Lanes:
        return where(m.exact_advantage[s, a] > 0.0, -m.epsilon, m.epsilon)


class Noisy(Guessing):
    """q^ = q + an error of at most epsilon."""

    label = "noisy"
    epsilon: NonNegative
    error: Annotated[Literal["fresh", "fixed", "adversarial"], ANY_CASE] = "fresh"

    def parts(self, shape: Shape) -> tuple[type, ...]:
        kinds = {"fresh": FreshError, "fixed": FixedError, "adversarial": AdversarialError}
        return (kinds[self.error],)


class TD(Guessing):
    """An actor-critic: q^ is learned by TD(0) along one trajectory."""

    class Kernel(GuessedQ):
        critic = state("S", "A")
        position = state()
        alpha = given(source="estimator.alpha")

        @hook
        def start(m: Run) -> None:
            m.position = m.draw_start(True)

        def guess_q(m: Run, s: int, a: int) -> Lanes:
            return m.critic[s, a]

        def learn(m: Run) -> None:
            prepare_draws(m)
            for _ in range(m.batch):
                pair = m.draw_pair(m.position, True)
                target = m.draw_reward(pair, True)
                if not m.bandit:
                    successor = m.draw_successor(pair, True)
                    target = target + m.gamma * critic_value(m, successor)
                    stays = uniform(m, True) < m.gamma
                    m.position = where(stays, successor, m.draw_start(True))
                m.critic[pair] = m.critic[pair] + m.alpha * (target - m.critic[pair])

    label, kernels, samples = "td", (Kernel,), True
    batch: Count = 1
    alpha: Annotated[Positive, Field(le=1)] = 0.1

    def sizes(self, shape: Shape) -> dict[str, int]:
        return {"batch": self.batch}

    def draws(self, shape: Shape, gamma: float) -> float:
        return self.batch


def critic_value(m: Run, s: Lanes) -> Lanes:
    """E_pi[q^ - tau log pi] in each run's own state s."""
    total = 0.0
    for a in range(m.A):
        total += m.weight[s, a] * m.critic[s, a]
    if m.entropic:
        return total * m.scale[s] + m.mean_bonus[s]
    return total * m.scale[s]
