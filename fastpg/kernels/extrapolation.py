"""Policy evaluation that, on most steps, needs no pass over P.

The solution moves smoothly, so it is solved for only at *nodes*, and continued between them by the
polynomial through the last few. P is linear: the polynomial through the nodes' P deficit is exactly
P times the polynomial through their deficit, and likewise for the occupancy. So each step still
gets its true residual in every state, at a cost of order S A, and any step that fails becomes a
node.

Nodes fall on multiples of a power of two, so that the runs of a batch mostly share them.
"""

from fastpg.kernels.evaluation import Direct, find_advantage, visit
from fastpg.kernels.lanes import (
    Lanes,
    Mask,
    any_lane,
    maximum,
    minimum,
    never_inline,
    unroll,
    where,
)
from fastpg.kernels.parts import Alias, Array, Hook, Run, formula, given, hook, scratch, state

UNDERFLOW = 1e-300
# With entropy the cost is a difference, with a rounding error of a few eps * tau.
ENTROPY_ROUNDING = 3e-14
LONGEST_REST = 128.0
LONGEST_STRIDE = 4096.0
STREAK = 8.0
TO_WHOLE = 1.5 * 2**52


class Extrapolated(Direct):
    tolerance = given()
    useless_stride = given()  # nodes this close together cost more than they save
    sixth_node = given()  # 1 or 0: a tight tolerance leaves no room for its rounding
    # Newton's divided differences, from the latest node backwards.
    past_deficit = state("depth", "S")
    past_future = state("depth", "SA")
    node_times = state("depth")
    next_node = state()
    stride = state()
    streak = state()  # nodes since a step last failed or the stride last grew
    rest = state()  # steps left to solve without trying
    rest_length = state()
    ages = scratch("depth")
    step_cost = scratch("S")

    tabulate = Hook()

    @formula("S", "A")
    def predicted_future(m: Run, s: int, a: int) -> Lanes:
        return continued(m, m.past_future, s * m.A + a)

    @hook
    def start(m: Run) -> None:
        m.rest, m.stride = m.depth, 1.0

    def evaluate(m: Run) -> None:
        for s in range(m.S):
            m.step_cost[s] = m.cost[s]
        resting = m.rest > 0.0
        missed = resting
        if any_lane(~resting):
            missed = resting | (predict(m) > 0.0)
        due = missed | (m.t >= m.next_node)
        if any_lane(due):
            factored = m.solve_node(due, resting)
            if any_lane(due & (m.rest <= m.depth)):
                add_node(m, due & (m.rest <= m.depth))
            plan_next_node(m, due, missed & ~resting, factored)
            if any_lane(~due):
                predict_again(m, due)
            for s in range(m.S):
                find_advantage(m, m.future, s)

    def solve_node(m: Run, due: Mask, resting: Mask) -> Mask:
        """Solve in the runs that are `due`; return those that needed a factorisation."""
        never_inline()
        m.solve_values()
        m.solve_occupancy()
        m.look_ahead()
        return due

    def factored(m: Run) -> Run:
        trial = visit(m, m.theta)
        trial.factor_policy()
        return trial


class ExtrapolatedOccupancy:
    past_occupancy = state("depth", "S")
    past_flow = state("depth", "SA")
    node_flow = Alias("flow")

    @formula("S", "A")
    def predicted_flow(m: Run, s: int, a: int) -> Lanes:
        return continued(m, m.past_flow, s * m.A + a)

    @formula("S", "A")
    def flow(m: Run, s: int, a: int) -> Lanes:
        """gamma d(s) pi(a|s)."""
        return (m.gamma * m.scale[s] * m.exact_occupancy[s]) * m.weight[s, a]


class Tabulated:
    """A run that is alone evaluates its polynomials in loops of their own, which vectorise."""

    predicted_future = Alias("future")
    predicted_flow = Alias("exact_advantage")  # free for now, and already in the cache

    @hook
    def tabulate(m: Run) -> None:
        for i in range(m.SA):
            m.future[i] = continued(m, m.past_future, i)
            if m.needs_occupancy:
                m.predicted_flow[i] = continued(m, m.past_flow, i)


def continued(m: Run, past: Array, i: int) -> Lanes:
    """The value at this step of the polynomial through entry i of the nodes."""
    unroll()
    value = past[m.depth - 1, i]
    for k in range(m.depth - 2, -1, -1):
        value = value * m.ages[k] + past[k, i]
    return value


def predicted_deficit(m: Run, s: int) -> Lanes:
    # The zero carries a diverged policy's NaN, which no test of a residual would notice.
    return maximum(0.0, continued(m, m.past_deficit, s)) + 0.0 * m.step_cost[s]


def find_ages(m: Run) -> None:
    for k in range(m.depth):
        m.ages[k] = m.t - m.node_times[k]
    if m.depth > 5:
        m.ages[4] = m.ages[4] * m.sixth_node


def predict(m: Run) -> Lanes:
    """Evaluate by the polynomials. The result is positive if some state's residual is too large."""
    find_ages(m)
    m.tabulate()
    misses = 0.0
    for s in range(m.S):
        misses += where(predict_state(m, s) > UNDERFLOW, 1.0, 0.0)
    return misses


def predict_state(m: Run, s: int) -> Lanes:
    """Return by how much the state's residuals exceed their limits.

    The occupancy is (1-gamma) mu + P^T flow by construction, so it passes if each entry of the flow
    is what that occupancy and this policy make it.
    """
    if m.few_actions:
        unroll()
    excess = 0.0
    if m.needs_occupancy:
        m.exact_occupancy[s] = continued(m, m.past_occupancy, s)
        for a in range(m.A):
            flow = m.predicted_flow[s, a]
            excess = maximum(abs(m.flow[s, a] - flow) - m.tolerance * flow, excess)
    # Unless an estimator reads it, the future is never stored: the advantage replaces it.
    future = m.future if m.estimates else m.exact_advantage
    for a in range(m.A):
        future[s, a] = m.predicted_future[s, a]
    m.deficit[s] = predicted_deficit(m, s)
    excess = maximum(abs(deficit_residual(m, future, s)) - deficit_limit(m, s), excess)
    find_advantage(m, future, s)
    return excess


def predict_again(m: Run, keep: Mask) -> None:
    """Undo a node's solve, except in the runs of `keep`."""
    find_ages(m)
    for s in range(m.S):
        m.deficit[s] = where(keep, m.deficit[s], predicted_deficit(m, s))
        if m.needs_occupancy:
            m.exact_occupancy[s] = where(
                keep, m.exact_occupancy[s], continued(m, m.past_occupancy, s)
            )
    for i in range(m.SA):
        m.future[i] = where(keep, m.future[i], continued(m, m.past_future, i))


def deficit_residual(m: Run, future: Array, s: int) -> Lanes:
    ahead = 0.0
    for a in range(m.A):
        ahead = ahead + m.weight[s, a] * future[s, a]
    return (m.step_cost[s] - m.deficit[s]) + (m.gamma * m.scale[s]) * ahead


def deficit_limit(m: Run, s: int) -> Lanes:
    """The residual allowed, relative to the state's own value: states differ by 60 orders."""
    if m.entropic:
        return m.tolerance * m.deficit[s] + (ENTROPY_ROUNDING * m.tau + UNDERFLOW)
    return m.tolerance * m.deficit[s] + UNDERFLOW


def add_node(m: Run, active: Mask) -> None:
    never_inline()
    for k in range(m.depth):
        m.ages[k] = 1.0 / (m.t - m.node_times[k])
    extend_past(m, m.past_deficit, m.deficit, active)
    extend_past(m, m.past_future, m.future, active)
    if m.needs_occupancy:
        extend_past(m, m.past_occupancy, m.exact_occupancy, active)
        extend_past(m, m.past_flow, m.node_flow, active)
    for k in range(m.depth - 1, 0, -1):
        m.node_times[k] = where(active, m.node_times[k - 1], m.node_times[k])
    m.node_times[0] = where(active, m.t, m.node_times[0])


def extend_past(m: Run, past: Array, x: Array, active: Mask) -> None:
    for i in range(past.shape[1]):
        new = x[i]
        for k in range(m.depth):
            old = past[k, i]
            past[k, i] = where(active, new, old)
            new = (new - old) * m.ages[k]


def plan_next_node(m: Run, due: Mask, failed: Mask, factored: Mask) -> None:
    """Halve the stride after a failure and double it after a streak. Rest while nothing pays."""
    hopeless = failed & factored & (m.stride <= m.useless_stride)
    grows = due & ~failed & (m.rest == 0.0) & (m.streak >= STREAK)
    m.streak = where(failed | grows | (m.rest > 0.0), 0.0, m.streak + where(due, 1.0, 0.0))
    m.rest_length = where(grows & (m.stride > m.useless_stride), 0.0, m.rest_length)
    longer = minimum(maximum(2.0 * m.rest_length, 2.0), LONGEST_REST)
    m.rest_length = where(hopeless, longer, m.rest_length)
    m.rest = where(hopeless, next_multiple(m.t, longer) - m.t - 1.0, maximum(m.rest - 1.0, 0.0))
    m.stride = where(grows, minimum(2.0 * m.stride, LONGEST_STRIDE), m.stride)
    m.stride = where(hopeless, 1.0, where(failed, maximum(0.5 * m.stride, 1.0), m.stride))
    m.next_node = where(due, next_multiple(m.t, m.stride), m.next_node)


def next_multiple(t: int, length: Lanes) -> Lanes:
    """The first multiple of `length` that is more than half of it after t."""
    return (((t + 0.25) / length + TO_WHOLE) - TO_WHOLE + 1.0) * length
