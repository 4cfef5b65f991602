"""Drawing states, actions and rewards of the real problem. A *pair* is the index s * A + a."""

from fastpg.kernels.elementary import log_normal
from fastpg.kernels.evaluation import log_policy
from fastpg.kernels.lanes import Lanes, Mask, where
from fastpg.kernels.parts import Run, given, scratch, shared
from fastpg.kernels.random import Generator, beta, normal, search, search_row, uniform
from fastpg.kernels.softmax import if_available


class Sampler(Generator):
    reward = given("S", "A")
    bonus = scratch("S", "A")  # -tau log pi
    mean_bonus = scratch("S")

    def draw_reward(m: Run, pair: Lanes, active: Mask) -> Lanes:
        return m.reward[pair]

    def draw_soft_reward(m: Run, pair: Lanes, active: Mask) -> Lanes:
        if m.entropic:
            return m.draw_reward(pair, active) + m.bonus[pair]
        return m.draw_reward(pair, active)


def prepare_draws(m: Run) -> None:
    """Tabulate this step's policy."""
    if m.entropic:
        for s in range(m.S):
            log_total, mean = log_normal(m.total[s]), 0.0
            for a in range(m.A):
                m.bonus[s, a] = if_available(m, s, a, -m.tau * log_policy(m, s, a, log_total), 0.0)
                mean += m.weight[s, a] * m.bonus[s, a]
            m.mean_bonus[s] = mean * m.scale[s]
    if not m.bandit:
        for s in range(m.S):
            running = 0.0
            for a in range(m.A):
                running = running + m.weight[s, a]
                m.action_cdf[s, a] = running
            for a in range(m.A):
                partial = m.action_cdf[s, a]
                m.action_cdf[s, a] = where(partial == running, 1.0, partial * m.scale[s])


class BanditSampler(Sampler):
    def draw_start(m: Run, active: Mask) -> Lanes:
        return 0.0

    def draw_pair(m: Run, s: Lanes, active: Mask) -> Lanes:
        x = uniform(m, active) * m.total[0]
        running, passed = 0.0, 0.0
        for a in range(m.A - 1):
            running = running + m.weight[a]
            passed += where(running <= x, 1.0, 0.0)
        return passed


class ChainSampler(Sampler):
    mu_cdf = given(1, "S")
    action_cdf = scratch("S", "A")

    def draw_start(m: Run, active: Mask) -> Lanes:
        return search_row(m.mu_cdf, 0.0, uniform(m, active))

    def draw_pair(m: Run, s: Lanes, active: Mask) -> Lanes:
        return s * m.A + search_row(m.action_cdf, s, uniform(m, active))


class DenseSampler(ChainSampler):
    successor_cdf = given("SA", "S")

    def draw_successor(m: Run, pair: Lanes, active: Mask) -> Lanes:
        return search_row(m.successor_cdf, pair, uniform(m, active))


class SharedDenseSampler(DenseSampler):
    successor_cdf = shared("SA", "S")


class SparseSampler(ChainSampler):
    successor_cdf = shared("N")

    def draw_successor(m: Run, pair: Lanes, active: Mask) -> Lanes:
        first, end = m.row_start[pair], m.row_start[pair + 1.0]
        # A diverged run may have drawn an unavailable action, whose row is empty.
        first, count = where(end > first, first, 0.0), where(end > first, end - first, 1.0)
        place = search(m.successor_cdf, first, count, m.longest_row, uniform(m, active))
        return m.successor[first + place]


class BernoulliNoise:
    def draw_reward(m: Run, pair: Lanes, active: Mask) -> Lanes:
        return where(uniform(m, active) < m.reward[pair], 1.0, 0.0)


class GaussianNoise:
    sigma = given(source="noise.sigma")

    def draw_reward(m: Run, pair: Lanes, active: Mask) -> Lanes:
        return m.reward[pair] + m.sigma * normal(m, active)


class BetaNoise:
    concentration = given(source="noise.concentration")

    def draw_reward(m: Run, pair: Lanes, active: Mask) -> Lanes:
        mean = m.reward[pair]
        return beta(m, m.concentration * mean, m.concentration * (1.0 - mean), active)


NOISES = {"bernoulli": BernoulliNoise, "gaussian": GaussianNoise, "beta": BetaNoise}
