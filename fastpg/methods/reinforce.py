"""The score-function estimator: on a bandit, the gradient bandit algorithm."""

from math import nan
from typing import Annotated, Literal

from fastpg.kernels.lanes import Lanes, any_lane, where
from fastpg.kernels.parts import Run, formula, hook, part, scratch, state
from fastpg.kernels.random import uniform
from fastpg.kernels.softmax import if_available
from fastpg.methods.estimators import Estimator, RealValues
from fastpg.methods.objective import barrier_slope
from fastpg.methods.sampling import prepare_draws
from fastpg.problems.stack import Shape
from fastpg.schema import ANY_CASE, Count


class ScoreFunction(RealValues):
    """credit[s, a] sums R - b over the samples of (s, a), and state_credit[s] over those of s."""

    @hook
    def estimate(m: Run) -> None:
        prepare_draws(m)
        m.begin_batch()
        earned = 0.0
        for _ in range(m.batch):
            s = draw_occupied(m)
            pair = m.draw_pair(s, True)
            outcome = draw_return(m, pair)
            m.count(s, pair, outcome - m.baseline(s))
            earned += outcome
        m.end_batch(earned / m.batch)

    @formula("S")
    def occupancy(m: Run, s: int) -> Lanes:
        return m.visits[s] * (1.0 / m.batch)

    @formula("S", "A")
    def slope(m: Run, s: int, a: int) -> Lanes:
        slope = m.credit[s, a] - m.weight[s, a] * (m.scale[s] * m.state_credit[s])
        if m.entropic:
            slope = slope + m.visits[s] * m.pi[s, a] * (m.bonus[s, a] - m.mean_bonus[s])
        slope = slope * (1.0 / m.batch) if m.bandit else slope * (m.horizon / m.batch)
        if m.has_barrier:
            return slope + barrier_slope(m, s, a)
        return slope

    @formula("S", "A")
    def advantage(m: Run, s: int, a: int) -> Lanes:
        weighted = where(m.credit[s, a] == 0.0, 0.0, m.credit[s, a] / m.pi[s, a])
        advantage = (weighted - m.state_credit[s]) * (1.0 / m.visits[s])
        if m.entropic:
            advantage = advantage + (m.bonus[s, a] - m.mean_bonus[s])
        return if_available(m, s, a, where(m.visits[s] > 0.0, advantage, 0.0), 0.0)

    def baseline(m: Run, s: Lanes) -> Lanes:
        return 0.0

    @formula()
    def q_error(m: Run) -> Lanes:
        return nan


def draw_occupied(m: Run) -> Lanes:
    """A state from the discounted occupancy: walk from mu, and stop with chance 1 - gamma."""
    s = m.draw_start(True)
    if not m.bandit:
        walking = uniform(m, True) < m.gamma
        while any_lane(walking):
            s = where(walking, m.draw_successor(m.draw_pair(s, walking), walking), s)
            walking = walking & (uniform(m, walking) < m.gamma)
    return s


def draw_return(m: Run, pair: Lanes) -> Lanes:
    """An unbiased estimate of q: the plain sum of rewards, ended with chance 1 - gamma."""
    total = m.draw_reward(pair, True)
    if not m.bandit:
        walking = uniform(m, True) < m.gamma
        while any_lane(walking):
            pair = m.draw_pair(m.draw_successor(pair, walking), walking)
            total = total + where(walking, m.draw_soft_reward(pair, walking), 0.0)
            walking = walking & (uniform(m, walking) < m.gamma)
    return total


class OneSample(ScoreFunction):
    sampled_state = scratch()
    sampled_pair = scratch()
    worth = scratch()

    def count(m: Run, s: Lanes, pair: Lanes, worth: Lanes) -> None:
        m.sampled_state, m.sampled_pair, m.worth = s, pair, worth

    @formula("S", "A")
    def credit(m: Run, s: int, a: int) -> Lanes:
        return where(m.sampled_pair == s * m.A + a, m.worth, 0.0)

    @formula("S")
    def visits(m: Run, s: int) -> Lanes:
        return 1.0 if m.bandit else where(m.sampled_state == s, 1.0, 0.0)

    @formula("S")
    def state_credit(m: Run, s: int) -> Lanes:
        return m.worth * m.visits[s]


class ManySamples(ScoreFunction):
    credit = scratch("S", "A")
    state_credit = scratch("S")
    visits = scratch("S")

    @hook
    def begin_batch(m: Run) -> None:
        for s in range(m.S):
            m.state_credit[s] = m.visits[s] = 0.0
            for a in range(m.A):
                m.credit[s, a] = 0.0

    def count(m: Run, s: Lanes, pair: Lanes, worth: Lanes) -> None:
        m.credit[pair] = m.credit[pair] + worth
        m.state_credit[s] = m.state_credit[s] + worth
        m.visits[s] = m.visits[s] + 1.0


class ValueBaseline:
    state_value = scratch("S")

    @hook
    def begin_batch(m: Run) -> None:
        for s in range(m.S):
            m.state_value[s] = m.optimal_value[s] - (m.deficit[s] - m.entropy_shift)

    def baseline(m: Run, s: Lanes) -> Lanes:
        return m.state_value[0] if m.bandit else m.state_value[s]


class MeanBaseline:
    mean_return = state()

    @hook
    def end_batch(m: Run, mean: Lanes) -> None:
        m.mean_return = m.mean_return + (mean - m.mean_return) / m.t

    def baseline(m: Run, s: Lanes) -> Lanes:
        return m.mean_return


class Reinforce(Estimator):
    """The score-function estimator, from sampled states, actions and returns."""

    label, samples, exact_occupancy = "reinforce", True, False
    batch: Count = 1
    baseline: Annotated[Literal["none", "value", "mean"], ANY_CASE] = "none"

    def sizes(self, shape: Shape) -> dict[str, int]:
        return {"batch": self.batch}

    def parts(self, shape: Shape) -> tuple[type, ...]:
        baselines = {"none": part(), "value": ValueBaseline, "mean": MeanBaseline}
        return OneSample if self.batch == 1 else ManySamples, baselines[self.baseline]

    @property
    def needs_values(self) -> bool:
        return self.baseline == "value"

    def draws(self, shape: Shape, gamma: float) -> float:
        return 2 * self.batch / (1 - gamma)
