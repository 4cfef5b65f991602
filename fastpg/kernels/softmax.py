"""From logits to a policy, pi(a|s) = weight[s, a] * scale[s].

Each state's *lead* is its most probable action, or under an anchor one that is not far behind.
Payoffs are taken relative to the lead's, or Q - V would cancel on a plateau, where the lead's
advantage is far below the rounding of Q.
"""

from math import inf

from fastpg.kernels.elementary import exp_nonpositive
from fastpg.kernels.lanes import Lanes, maximum, unroll, where
from fastpg.kernels.parts import Alias, Array, Run, formula, scratch


class Weights:
    """What every form of the policy provides."""

    scale = scratch("S")
    total = scratch("S")
    lead = scratch("S")
    lead_logit = scratch("S")  # the logit whose weight is 1
    pivot = Alias("lead_logit")  # the lead's logit now
    lead_loss = scratch("S")
    mean_payoff = scratch("S")

    @formula("S", "A")
    def pi(m: Run, s: int, a: int) -> Lanes:
        return m.weight[s, a] * m.scale[s]

    @formula("S", "A")
    def payoff(m: Run, s: int, a: int) -> Lanes:
        """The shaped reward, less tau log pi, relative to the lead's."""
        if m.entropic:
            return m.edge[s, a] - m.tau * (m.logit[s, a] - m.pivot[s])
        return m.edge[s, a]

    @formula("S", "A")
    def edge(m: Run, s: int, a: int) -> Lanes:
        """The shaped reward relative to the lead's."""
        return m.lead_loss[s] - m.loss[s, a]


def if_available(m: Run, s: int, a: int, x: Lanes, otherwise: Lanes) -> Lanes:
    """x where state s offers action a."""
    if m.masked:
        return where(m.available[s, a] > 0.0, x, otherwise)
    return x


def find_lead(m: Run, logits: Array, s: int) -> Lanes:
    """Note the available action of state s with the largest logit, and return that logit."""
    if m.few_actions:
        unroll()
    top, lead, loss = if_available(m, s, 0, logits[s, 0], -inf), 0.0, m.loss[s, 0]
    for a in range(1, m.A):
        logit = if_available(m, s, a, logits[s, a], -inf)
        loss = where(logit > top, m.loss[s, a], loss)
        if m.needs_lead:
            lead = where(logit > top, a, lead)
        top = maximum(logit, top)
    m.lead[s], m.lead_loss[s] = lead, loss
    return top


def normalise(m: Run, s: int, total: Lanes, earned: Lanes) -> None:
    """Finish state s from its sums of weight and of weight * payoff."""
    scale = 1.0 / total
    m.total[s], m.scale[s], m.mean_payoff[s] = total, scale, earned * scale


def tally(m: Run, s: int) -> None:
    """Finish state s from its weights."""
    total, earned = 0.0, 0.0
    for a in range(m.A):
        total += m.weight[s, a]
        earned += m.weight[s, a] * m.payoff[s, a]
    normalise(m, s, total, earned)


def exponentiate(m: Run, logits: Array, weights: Array, s: int) -> None:
    """weights = exp(logits - max logits) in state s."""
    m.lead_logit[s] = find_lead(m, logits, s)
    for a in range(m.A):
        weights[s, a] = if_available(m, s, a, exp_nonpositive(logits[s, a] - m.lead_logit[s]), 0.0)


class Softmax(Weights):
    """A full exponential at every step, for logits that move fast."""

    weight = scratch("S", "A")

    def weigh(m: Run) -> None:
        for s in range(m.S):
            exponentiate(m, m.logit, m.weight, s)
            tally(m, s)

    weigh_afresh = weigh


class Probabilities(Weights):
    """theta is the policy itself."""

    weight = Alias("theta")

    def weigh(m: Run) -> None:
        for s in range(m.S):
            find_lead(m, m.theta, s)
            tally(m, s)

    weigh_afresh = weigh
