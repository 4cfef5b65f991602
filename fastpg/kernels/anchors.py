"""Softmax weights from exp(anchor) and a short series, for logits that move predictably.

An anchor moves in some runs of a batch and not in others. All that is then recomputed follows from
the anchors, in the same order as before, so the other runs keep their bits.
"""

from fastpg.kernels.arrays import copy
from fastpg.kernels.elementary import exp_nonpositive
from fastpg.kernels.lanes import Lanes, Mask, any_lane, maximum, minimum, unroll, where
from fastpg.kernels.parts import Function, Run, formula, hook, scratch, state
from fastpg.kernels.softmax import Softmax, exponentiate, normalise, tally

# Each series is its scale times e^x, exact to rounding within its reach. The scale makes the
# leading coefficient 1, which saves a product.
LONG_REACH, LONG_SCALE = 2.0**-4, 5039.521508565192
SHORT_REACH, SHORT_SCALE = 2.0**-9, 24.0
SETTLED = 2**14
"""Gradient steps shrink like 1 / t, so the short series pays only from this step on."""
LEG = 32
"""The steps for which a moving anchor keeps its velocity."""
TOP_SPEED = 0.06


def long_series(x: Lanes) -> Lanes:
    """The Chebyshev fit of degree 7, in Knuth's form: four products for Horner's seven."""
    z = (x + 3.751080550695886) * x + 15.939141119563855
    w = (x - 0.7509856077048366) * z + 309.86049061738265
    return ((w + (z - 504.85095479506896)) * w + 61942.964161203214) * x + LONG_SCALE


def short_series(x: Lanes) -> Lanes:
    """Taylor's, of degree 4."""
    return (((x + 4.0) * x + 12.0) * x + 24.0) * x + SHORT_SCALE


def follow_anchor(m: Run, s: int, series: Function) -> Lanes:
    """Weigh state s by the series; return the squared distance of its logits from their anchor."""
    if m.few_actions:
        unroll()
    total, earned, drift = 0.0, 0.0, 0.0
    set_pivot(m, s)
    for a in range(m.A):
        offset = m.offset[s, a]
        m.weight[s, a] = m.next_anchor_weight(s, a) * series(offset)
        drift += offset * offset
        total += m.weight[s, a]
        earned += m.weight[s, a] * m.payoff[s, a]
    normalise(m, s, total, earned)
    return drift


def set_pivot(m: Run, s: int) -> None:
    """The lead's payoff must be exactly 0, or its rounding would swamp a tiny advantage."""
    if m.entropic and m.few_actions:
        unroll()
        pivot = m.logit[s, 0]
        for a in range(1, m.A):
            pivot = where(m.lead[s] == a, m.logit[s, a], pivot)
        m.pivot[s] = pivot
    elif m.entropic:
        m.pivot[s] = m.logit[m.lead[s] + s * m.A]


def finish_state(m: Run, s: int) -> None:
    """After new weights, and perhaps a new lead."""
    for a in range(m.A):
        m.edge[s, a] = m.lead_loss[s] - m.loss[s, a]
    set_pivot(m, s)
    tally(m, s)


class Anchors(Softmax):
    anchor = state("S", "A")
    edge = scratch("S", "A")  # the lead changes only with the anchor
    pivot = scratch("S")

    @hook
    def start(m: Run) -> None:
        m.find_logits()
        copy(m.logit, m.anchor)

    def weigh_afresh(m: Run) -> None:
        for s in range(m.S):
            exponentiate(m, m.logit, m.weight, s)
            finish_state(m, s)


class FixedAnchors(Anchors):
    """For logits that creep. A state's anchor moves to them when the series would lose a digit.

    Weighing the same logits again gives the same bits, which a line search relies on.
    """

    anchor_weight = scratch("S", "A")
    drift = scratch("S")

    @formula("S", "A")
    def offset(m: Run, s: int, a: int) -> Lanes:
        return m.logit[s, a] - m.anchor[s, a]

    def next_anchor_weight(m: Run, s: int, a: int) -> Lanes:
        return m.anchor_weight[s, a]

    @hook
    def restore(m: Run) -> None:
        for s in range(m.S):
            move_anchor(m, s, False)

    def weigh(m: Run) -> None:
        settled = not m.estimates and m.t >= SETTLED
        # All runs move together about as often as one must, or each would hold up the rest in turn.
        due = (m.t & -m.t) * (1024 if settled else 32) > m.t
        reach = SHORT_REACH if settled else LONG_REACH
        if settled:
            strays = follow_anchors(m, short_series, reach)
        else:
            strays = follow_anchors(m, long_series, reach)
        for s in range(m.S if due or any_lane(strays) else 0):
            stale = (m.drift[s] > reach * reach) | due
            if any_lane(stale):
                move_anchor(m, s, stale)


def follow_anchors(m: Run, series: Function, reach: Lanes) -> Mask:
    """Return the runs in which some state is out of reach."""
    strays = 0.0
    for s in range(m.S):
        m.drift[s] = follow_anchor(m, s, series)
        strays += where(m.drift[s] > reach * reach, 1.0, 0.0)
    return strays > 0.0


def move_anchor(m: Run, s: int, stale: Mask) -> None:
    scale = SHORT_SCALE if not m.estimates and m.t >= SETTLED else LONG_SCALE
    for a in range(m.A):
        m.anchor[s, a] = where(stale, m.logit[s, a], m.anchor[s, a])
    exponentiate(m, m.anchor, m.anchor_weight, s)
    for a in range(m.A):
        m.anchor_weight[s, a] *= 1.0 / scale
        m.weight[s, a] = where(stale, m.anchor_weight[s, a] * scale, m.weight[s, a])
    finish_state(m, s)


class MovingAnchors(Anchors):
    """For logits that keep their speed, as under natural gradients.

    On each leg the anchor moves as the logits did on the last, so its weights change by a constant
    ratio. A state whose logits stray from it takes full exponentials for the rest of the leg.
    """

    velocity = state("S", "A")
    anchor_weight = state("S", "A")
    on_course = state("S")
    ratio = scratch("S", "A")
    fresh_weight = scratch("S", "A")

    @formula("S", "A")
    def offset(m: Run, s: int, a: int) -> Lanes:
        return (m.logit[s, a] - m.anchor[s, a]) - m.velocity[s, a] * (m.t & (LEG - 1))

    @formula("S", "A")
    def base(m: Run, s: int, a: int) -> Lanes:
        return where(m.on_course[s] > 0.0, m.anchor[s, a], m.logit[s, a])

    def next_anchor_weight(m: Run, s: int, a: int) -> Lanes:
        m.anchor_weight[s, a] *= m.ratio[s, a]
        return m.anchor_weight[s, a]

    @hook
    def restore(m: Run) -> None:
        for s in range(m.S):
            leave_course(m, s)
            find_ratio(m, s)

    def weigh(m: Run) -> None:
        turning = m.t & (LEG - 1) == 0
        for s in range(m.S):
            holds = (m.on_course[s] > 0.0) & (not turning)
            if any_lane(holds):
                holds = holds & (follow_anchor(m, s, long_series) <= LONG_REACH * LONG_REACH)
            if any_lane(~holds):
                if any_lane((m.on_course[s] > 0.0) & ~holds):
                    m.on_course[s] = where(holds, 1.0, 0.0)
                    for a in range(m.A):
                        m.anchor_weight[s, a] = where(holds, m.anchor_weight[s, a], 0.0)
                leave_course(m, s)
                if turning:
                    set_course(m, s)


def leave_course(m: Run, s: int) -> None:
    exponentiate(m, m.base, m.fresh_weight, s)
    for a in range(m.A):
        m.weight[s, a] = where(m.on_course[s] > 0.0, m.weight[s, a], m.fresh_weight[s, a])
    finish_state(m, s)


def set_course(m: Run, s: int) -> None:
    """No weight may rise fast, so one that has underflowed stays negligible for the whole leg.

    Nor may the lead's fall fast: gaps and advantages lose as many digits as it falls behind.
    """
    for a in range(m.A):
        speed = minimum(TOP_SPEED, (m.logit[s, a] - m.anchor[s, a]) * (1.0 / LEG))
        leads = m.logit[s, a] == m.lead_logit[s]
        m.velocity[s, a] = where(leads, maximum(-TOP_SPEED, speed), speed)
        m.anchor[s, a] = m.logit[s, a]
        m.anchor_weight[s, a] = m.weight[s, a] * (1.0 / LONG_SCALE)
    m.on_course[s] = 1.0
    find_ratio(m, s)


def find_ratio(m: Run, s: int) -> None:
    for a in range(m.A):
        m.ratio[s, a] = exp_nonpositive(m.velocity[s, a])
