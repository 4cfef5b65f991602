"""Exact policy evaluation on shaped rewards.

Runs use loss[s, a] = V*(s) - Q*(s, a) >= 0 in place of the reward. Advantages are unchanged, and
the value becomes deficit[s] = V*(s) - V(s): a sum of terms of one sign, accurate however small it
gets. Under a constant tau the optimum is the soft one, and loss = -tau log pi*.
"""

from fastpg.kernels.arrays import copy
from fastpg.kernels.elementary import exp_nonpositive, log_normal
from fastpg.kernels.lanes import Lanes, any_lane, maximum, polynomial, unroll, where
from fastpg.kernels.parts import Alias, Array, Run, formula, given, scratch
from fastpg.kernels.softmax import if_available

# (u - 1) e^u + 1 = u^2 (1/2 + u/3 + ...), exact to rounding for |u| < 1/16.
KL_SERIES = (1 / 2, 1 / 3, 1 / 8, 1 / 30, 1 / 144, 1 / 840, 1 / 5760, 1 / 45360, 1 / 403200)


class Evaluation:
    """What bandits and MDPs share."""

    gamma = given()
    horizon = given()  # 1 / (1 - gamma)
    mu = given("S")
    rho = given("S")
    loss = given("S", "A")
    available = given("S", "A")
    log_actions = given()

    @formula("S")
    def cost(m: Run, s: int) -> Lanes:
        """The mean loss of one step, plus tau log pi.

        A scheduled tau adds tau log A. That moves no advantage, and keeps the cost non-negative.
        """
        cost = m.lead_loss[s] - m.mean_payoff[s]
        if m.entropic and (m.soft or any_lane(m.tau > 0.0)):
            log_lead = (m.pivot[s] - m.lead_logit[s]) - log_normal(m.total[s])
            cost = cost + m.tau * (log_lead if m.soft else log_lead + m.log_actions)
        return maximum(0.0, cost)


def bandit_advantage(m: Run, s: int, a: int) -> Lanes:
    return if_available(m, s, a, m.payoff[s, a] - m.mean_payoff[s], 0.0)


class Bandit(Evaluation):
    """One state and gamma = 0: the softmax has already done all the work."""

    deficit = Alias("cost")
    exact_advantage = formula("S", "A")(bandit_advantage)

    @formula("S")
    def exact_occupancy(m: Run, s: int) -> Lanes:
        return 1.0

    def evaluate(m: Run) -> None:
        pass

    def solve(m: Run, x: Array) -> None:
        pass

    factor_policy = solve_values = solve_occupancy = finish_evaluation = evaluate

    def factored(m: Run) -> Run:
        return m


class KeptAdvantage:
    """With entropy a bandit's formula reads theta, which a user's rule may write at any moment."""

    exact_advantage = scratch("S", "A")

    def evaluate(m: Run) -> None:
        for a in range(m.A):
            m.exact_advantage[a] = bandit_advantage(m, 0, a)

    finish_evaluation = evaluate


class Direct(Evaluation):
    """Factor I - gamma P_pi at every step; the one factorisation gives values and occupancy."""

    discounted = scratch("S", "A")
    future = scratch("S", "A")
    exact_advantage = scratch("S", "A")
    exact_occupancy = scratch("S")

    def factor_policy(m: Run) -> None:
        for s in range(m.S):
            for a in range(m.A):
                m.discounted[s, a] = (m.gamma * m.scale[s]) * m.weight[s, a]
        m.factor()

    def solve_values(m: Run) -> None:
        m.factor_policy()
        for s in range(m.S):
            m.deficit[s] = m.cost[s]
        m.solve(m.deficit)

    def solve_occupancy(m: Run) -> None:
        if m.needs_occupancy:
            for s in range(m.S):
                m.exact_occupancy[s] = (1.0 - m.gamma) * m.mu[s]
            m.solve_transposed(m.exact_occupancy)

    def finish_evaluation(m: Run) -> None:
        """All that `solve_values` leaves."""
        m.solve_occupancy()
        m.look_ahead()
        for s in range(m.S):
            find_advantage(m, m.future, s)

    def evaluate(m: Run) -> None:
        m.solve_values()
        m.finish_evaluation()

    def factored(m: Run) -> Run:
        """A run whose `solve` is exact for this run's evaluated policy."""
        return m


def find_advantage(m: Run, future: Array, s: int) -> None:
    """By way of Q - tau log pi relative to the lead's. It may overwrite `future` in place."""
    if m.few_actions:
        unroll()
    lead_future = future[s, 0]
    for a in range(1, m.A):
        lead_future = where(m.lead[s] == a, future[s, a], lead_future)
    mean = 0.0
    for a in range(m.A):
        q = m.payoff[s, a] + m.gamma * (lead_future - future[s, a])
        m.exact_advantage[s, a] = q
        mean = mean + m.weight[s, a] * q
    for a in range(m.A):
        advantage = m.exact_advantage[s, a] - mean * m.scale[s]
        m.exact_advantage[s, a] = if_available(m, s, a, advantage, 0.0)


def log_policy(m: Run, s: int, a: int, log_total: Lanes) -> Lanes:
    """log pi(a|s) from the logits, so that it is right where pi underflows."""
    return (m.logit[s, a] - m.lead_logit[s]) - log_total


def divergence(p: Lanes, q: Lanes, u: Lanes) -> Lanes:
    """p (u - 1) + q for u = log(p / q): a term of KL(p || q) that is never negative."""
    near = q * u * u * polynomial(u, KL_SERIES)
    return where(abs(u) < 0.0625, near, where(p == 0.0, 0.0, p * (u - 1.0)) + q)


def soft_cost(m: Run, s: int) -> Lanes:
    """tau KL(pi || pi*): `cost` under a constant tau, but accurate relative to itself."""
    log_total, coldness = log_normal(m.total[s]), 1.0 / m.tau
    kl = 0.0
    for a in range(m.A):
        log_optimal = -m.loss[s, a] * coldness
        u = log_policy(m, s, a, log_total) - log_optimal
        kl += if_available(m, s, a, divergence(m.pi[s, a], exp_nonpositive(log_optimal), u), 0.0)
    return m.tau * kl


def visit(m: Run, point: Array) -> Run:
    """The trial run, set to the policy of theta = `point`.

    It remembers nothing between visits, so extra visits on a neighbour's behalf change no bits.
    """
    trial = m.trial
    copy(point, trial.theta)
    if m.entropic:
        trial.tau = m.tau
    trial.find_logits()
    trial.weigh_afresh()
    return trial
