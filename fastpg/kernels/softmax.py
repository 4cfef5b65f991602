"""From logits to a policy, pi(a|s) = weight[s, a] * scale[s].

Each state's *lead* is its most probable action. Payoffs are taken relative to the lead's, or Q - V
would cancel on a plateau, where the lead's advantage is far below the rounding of Q.
"""

from math import factorial, inf

from fastpg.kernels.arrays import copy
from fastpg.kernels.elementary import exp_nonpositive
from fastpg.kernels.lanes import Lanes, Mask, any_lane, polynomial, where
from fastpg.kernels.parts import Alias, Array, Run, formula, hook, scratch, state

# Each series, of (e^x - 1) / x, is exact to rounding while a state's logits stay within its reach
# of their anchor. Gradient steps shrink like 1 / t, so the short one pays only after a while.
LONG_SERIES, LONG_REACH = tuple(1 / factorial(k) for k in range(1, 9)), 0.07
SHORT_SERIES, SHORT_REACH = LONG_SERIES[:4], 2.0**-9
SETTLED = 30_000


class Weights:
    """What every form of the policy provides."""

    scale = scratch("S")
    total = scratch("S")
    lead = scratch("S")
    lead_logit = scratch("S")
    lead_loss = scratch("S")
    mean_payoff = scratch("S")

    @formula("S", "A")
    def pi(m: Run, s: int, a: int) -> Lanes:
        return m.weight[s, a] * m.scale[s]

    @formula("S", "A")
    def payoff(m: Run, s: int, a: int) -> Lanes:
        """The shaped reward, less tau log pi, relative to the lead's."""
        if m.entropic:
            return m.edge[s, a] - m.tau * (m.logit[s, a] - m.lead_logit[s])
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


def find_lead(m: Run, logits: Array, s: int) -> None:
    """Note the available action of state s with the largest logit."""
    top, lead, loss = -inf, 0.0, 0.0
    for a in range(m.A):
        logit = if_available(m, s, a, logits[s, a], -inf)
        higher = logit > top
        top = where(higher, logit, top)
        loss = where(higher, m.loss[s, a], loss)
        if m.needs_lead:
            lead = where(higher, a, lead)
    m.lead_logit[s], m.lead[s], m.lead_loss[s] = top, lead, loss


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
    find_lead(m, logits, s)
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


def follow_anchor(m: Run, s: int, series: tuple[float, ...]) -> Lanes:
    """Weigh state s by the series; return the squared distance of its logits from their anchor."""
    total, earned, drift = 0.0, 0.0, 0.0
    for a in range(m.A):
        offset = m.logit[s, a] - m.anchor[s, a]
        base = m.anchor_weight[s, a]
        m.weight[s, a] = base + (base * offset) * polynomial(offset, series)
        drift += offset * offset
        # The very sums of `tally`, which a neighbour's move of its anchor repeats for this run.
        total += m.weight[s, a]
        earned += m.weight[s, a] * m.payoff[s, a]
    normalise(m, s, total, earned)
    return drift


class AnchoredSoftmax(Weights):
    """weight = exp(anchor) * a series in (logit - anchor), for logits that creep."""

    weight = scratch("S", "A")
    anchor = state("S", "A")
    anchor_weight = scratch("S", "A")
    edge = scratch("S", "A")  # the lead changes only with the anchor

    @hook
    def start(m: Run) -> None:
        m.find_logits()
        copy(m.logit, m.anchor)

    @hook
    def restore(m: Run) -> None:
        for s in range(m.S):
            m.move_anchor(s, False)

    def weigh(m: Run) -> None:
        settled = m.settles and m.t > SETTLED
        for s in range(m.S):
            if settled:
                stale = follow_anchor(m, s, SHORT_SERIES) > SHORT_REACH * SHORT_REACH
            else:
                stale = follow_anchor(m, s, LONG_SERIES) > LONG_REACH * LONG_REACH
            if any_lane(stale):
                m.move_anchor(s, stale)

    def move_anchor(m: Run, s: int, stale: Mask) -> None:
        """All that is recomputed follows from the anchor, so the other runs keep their bits."""
        for a in range(m.A):
            m.anchor[s, a] = where(stale, m.logit[s, a], m.anchor[s, a])
        exponentiate(m, m.anchor, m.anchor_weight, s)
        for a in range(m.A):
            m.edge[s, a] = m.lead_loss[s] - m.loss[s, a]
            m.weight[s, a] = where(stale, m.anchor_weight[s, a], m.weight[s, a])
        tally(m, s)

    def weigh_afresh(m: Run) -> None:
        for s in range(m.S):
            exponentiate(m, m.logit, m.weight, s)
            for a in range(m.A):
                m.edge[s, a] = m.lead_loss[s] - m.loss[s, a]
            tally(m, s)


class Probabilities(Weights):
    """theta is the policy itself."""

    weight = Alias("theta")

    def weigh(m: Run) -> None:
        for s in range(m.S):
            find_lead(m, m.theta, s)
            tally(m, s)

    weigh_afresh = weigh
