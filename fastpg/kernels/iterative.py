"""Policy evaluation at about one pass over P per step, for problems too large to factor each time.

Extrapolate the values and the occupancy from the last steps, and test them with one pass. Correct
them with an old factorisation until every state's residual is small relative to that state's own
value. Factor afresh when that fails or stops paying. Each run decides for itself, through masks.
"""

from fastpg.kernels.evaluation import Direct, find_q, visit
from fastpg.kernels.lanes import Lanes, Mask, any_lane, maximum, minimum, where
from fastpg.kernels.parts import Array, Run, given, hook, scratch, state

DEPTH = 5
UNDERFLOW = 1e-300
# With entropy the cost is a difference, with a rounding error of a few eps * tau.
ENTROPY_ROUNDING = 3e-14
LONGEST_REST = 64.0


class Iterative(Direct):
    tolerance = given()
    patience = given()  # extra passes that cost as much as a factorisation
    discounted = state("S", "A")  # the factors are rebuilt from this after a checkpoint
    past_deficit = state(DEPTH, "S")
    past_occupancy = state(DEPTH, "S")
    rest = state()  # steps left to factor without trying
    failures = state()
    wasted = state()
    flow = scratch("S", "A")
    step_cost = scratch("S")
    deficit_fix = scratch("S")
    occupancy_fix = scratch("S")

    @hook
    def start(m: Run) -> None:
        m.rest = DEPTH

    @hook
    def restore(m: Run) -> None:
        m.factor()

    def evaluate(m: Run) -> None:
        for s in range(m.S):
            m.step_cost[s] = m.cost[s]
        resting = (m.rest > 0.0) | (m.wasted > m.patience)
        failed = refine(m, ~resting)
        afresh = resting | failed
        if any_lane(afresh):
            solve_afresh(m, afresh)
        m.failures = where(failed, minimum(2.0 * m.failures + 1.0, LONGEST_REST), m.failures)
        m.failures = where(afresh, m.failures, 0.5 * m.failures)
        m.rest = where(failed, m.failures - 1.0, maximum(m.rest - 1.0, 0.0))
        remember(m, m.deficit, m.deficit_fix, m.past_deficit, afresh)
        if m.needs_occupancy:
            remember(m, m.exact_occupancy, m.occupancy_fix, m.past_occupancy, afresh)
        find_q(m)

    def find_fixes(m: Run) -> None:
        """Turn the residuals into corrections."""
        m.solve(m.deficit_fix)
        if m.needs_occupancy:
            m.solve_transposed(m.occupancy_fix)

    def factored(m: Run) -> Run:
        trial = visit(m, m.theta)
        trial.factor_policy()
        return trial


def extrapolate(m: Run, past: Array, x: Array) -> None:
    """Continue the quartic through the last five solutions; step t has row t mod 5."""
    t = m.t + DEPTH
    r1, r2, r3, r4 = (t - 1) % DEPTH, (t - 2) % DEPTH, (t - 3) % DEPTH, (t - 4) % DEPTH
    for s in range(m.S):
        change = 5.0 * (past[r1, s] - past[r4, s]) - 10.0 * (past[r2, s] - past[r3, s])
        x[s] = maximum(0.0, past[t % DEPTH, s] + change)


def remember(m: Run, x: Array, fix: Array, past: Array, exact: Mask) -> None:
    """Keep the corrected solution: extrapolation multiplies any error left in it by 31."""
    for s in range(m.S):
        past[m.t % DEPTH, s] = x[s] + where(exact, 0.0, fix[s])


def refine(m: Run, trying: Mask) -> Mask:
    """Iterate from the extrapolation; return the runs that did not get there."""
    if not any_lane(trying):
        return trying
    extrapolate(m, m.past_deficit, m.deficit)
    if m.needs_occupancy:
        extrapolate(m, m.past_occupancy, m.exact_occupancy)
    for _ in range(m.tries):
        trying = trying & (find_residuals(m) > 0.0)
        m.find_fixes()
        if not any_lane(trying):
            break
        m.wasted = m.wasted + where(trying, 1.0, 0.0)
        correct(m, m.deficit, m.deficit_fix, trying)
        if m.needs_occupancy:
            correct(m, m.exact_occupancy, m.occupancy_fix, trying)
    return trying


def correct(m: Run, x: Array, fix: Array, active: Mask) -> None:
    for s in range(m.S):
        x[s] = where(active, maximum(0.0, x[s] + fix[s]), x[s])


def find_residuals(m: Run) -> Lanes:
    """One pass over P. Leave the residuals in the two fixes, and count those that are too large."""
    if m.needs_occupancy:
        for s in range(m.S):
            leaving = m.gamma * m.scale[s] * m.exact_occupancy[s]
            for a in range(m.A):
                m.flow[s, a] = leaving * m.weight[s, a]
        m.sweep()
    else:
        m.look_ahead()
    floor = UNDERFLOW
    if m.entropic:
        floor = floor + ENTROPY_ROUNDING * m.tau
    misses = 0.0
    for s in range(m.S):
        ahead = 0.0
        for a in range(m.A):
            ahead = ahead + m.weight[s, a] * m.future[s, a]
        residual = (m.step_cost[s] - m.deficit[s]) + (m.gamma * m.scale[s]) * ahead
        m.deficit_fix[s] = residual
        misses += where(abs(residual) > m.tolerance * m.deficit[s] + floor, 1.0, 0.0)
    if m.needs_occupancy:
        for s in range(m.S):
            residual = (m.inflow[s] - m.exact_occupancy[s]) + (1.0 - m.gamma) * m.mu[s]
            m.occupancy_fix[s] = residual
            limit = m.tolerance * m.exact_occupancy[s] + UNDERFLOW
            misses += where(abs(residual) > limit, 1.0, 0.0)
    return misses


def solve_afresh(m: Run, afresh: Mask) -> None:
    """Factor and solve in the runs of `afresh`. The others get the factors that they had."""
    for s in range(m.S):
        for a in range(m.A):
            now = (m.gamma * m.scale[s]) * m.weight[s, a]
            m.discounted[s, a] = where(afresh, now, m.discounted[s, a])
    m.factor()
    m.wasted = where(afresh, 0.0, m.wasted)
    m.solve(m.step_cost)
    for s in range(m.S):
        m.deficit[s] = where(afresh, m.step_cost[s], m.deficit[s])
    if m.needs_occupancy:
        for s in range(m.S):
            m.step_cost[s] = (1.0 - m.gamma) * m.mu[s]
        m.solve_transposed(m.step_cost)
        for s in range(m.S):
            m.exact_occupancy[s] = where(afresh, m.step_cost[s], m.exact_occupancy[s])
    m.look_ahead()
