"""Solving at a node of a problem too large to factor each time.

Start from the extrapolation, and correct it with an old factorisation. Factor afresh when that
fails or stops paying. Each run decides for itself, through masks.
"""

from math import inf

from fastpg.kernels.arrays import copy
from fastpg.kernels.extrapolation import (
    UNDERFLOW,
    Extrapolated,
    ExtrapolatedOccupancy,
    deficit_limit,
    deficit_residual,
)
from fastpg.kernels.lanes import Lanes, Mask, any_lane, maximum, where
from fastpg.kernels.parts import Array, Run, given, hook, scratch, state

# The relative residual at which a node aims, since extrapolation multiplies its error.
NODE_RESIDUAL = 6e-15


class Refined(Extrapolated):
    patience = given()  # extra passes that cost as much as a factorisation
    reach = given()  # the largest residual, in tolerances, that is worth correcting
    discounted = state("S", "A")  # the factors are rebuilt from this after a checkpoint
    wasted = state()
    deficit_fix = scratch("S")
    occupancy_fix = scratch("S")

    @hook
    def restore(m: Run) -> None:
        m.factor()

    def solve_node(m: Run, due: Mask, resting: Mask) -> Mask:
        trying = due & ~resting & (m.wasted <= m.patience)
        afresh = due
        if any_lane(trying):
            afresh = due & ~refine(m, trying)
        if any_lane(afresh):
            solve_afresh(m, afresh)
        return afresh

    def find_fixes(m: Run) -> None:
        """Turn the residuals into corrections."""
        m.solve(m.deficit_fix)
        if m.needs_occupancy:
            m.solve_transposed(m.occupancy_fix)


class RefinedOccupancy(ExtrapolatedOccupancy):
    """A node's flow is the one that its occupancy was last computed from."""

    node_flow = scratch("S", "A")


def find_flow(m: Run, active: Mask) -> None:
    for s in range(m.S):
        for a in range(m.A):
            m.node_flow[s, a] = where(active, m.flow[s, a], m.node_flow[s, a])


def refine(m: Run, trying: Mask) -> Mask:
    """Iterate from the extrapolation; return the runs that end within the tolerance."""
    active, before = trying, inf
    for attempt in range(m.tries + 1):
        worst = find_residuals(m)
        active = active & (worst * m.tolerance > NODE_RESIDUAL)
        active = active & (worst < m.reach) & (worst < 0.9 * before)
        if attempt == m.tries or not any_lane(active):
            break
        before = worst
        if attempt > 0:
            m.wasted = m.wasted + where(active, 1.0, 0.0)
        m.find_fixes()
        correct(m, m.deficit, m.deficit_fix, active)
        if m.needs_occupancy:
            correct(m, m.exact_occupancy, m.occupancy_fix, active)
    if m.needs_occupancy:
        for s in range(m.S):
            m.exact_occupancy[s] = m.inflow[s] + (1.0 - m.gamma) * m.mu[s]
    return trying & ~(worst > 1.0)


def correct(m: Run, x: Array, fix: Array, active: Mask) -> None:
    for s in range(m.S):
        x[s] = where(active, maximum(0.0, x[s] + fix[s]), x[s])


def find_residuals(m: Run) -> Lanes:
    """One pass over P. Leave the residuals in the fixes, and return the worst, in tolerances."""
    if m.needs_occupancy:
        find_flow(m, True)
        m.sweep()
    else:
        m.look_ahead()
    worst = 0.0
    for s in range(m.S):
        m.deficit_fix[s] = residual = deficit_residual(m, m.future, s)
        worst = maximum(abs(residual) / deficit_limit(m, s), worst)
        if m.needs_occupancy:
            residual = (m.inflow[s] - m.exact_occupancy[s]) + (1.0 - m.gamma) * m.mu[s]
            m.occupancy_fix[s] = residual
            limit = m.tolerance * abs(m.exact_occupancy[s]) + UNDERFLOW
            worst = maximum(abs(residual) / limit, worst)
    return worst


def solve_afresh(m: Run, afresh: Mask) -> None:
    """Factor and solve in the runs of `afresh`. The others get the factors that they had."""
    for s in range(m.S):
        for a in range(m.A):
            now = (m.gamma * m.scale[s]) * m.weight[s, a]
            m.discounted[s, a] = where(afresh, now, m.discounted[s, a])
    m.factor()
    m.wasted = where(afresh, 0.0, m.wasted)
    copy(m.step_cost, m.deficit_fix)
    m.solve(m.deficit_fix)
    for s in range(m.S):
        m.deficit[s] = where(afresh, m.deficit_fix[s], m.deficit[s])
    if m.needs_occupancy:
        for s in range(m.S):
            m.occupancy_fix[s] = (1.0 - m.gamma) * m.mu[s]
        m.solve_transposed(m.occupancy_fix)
        for s in range(m.S):
            m.exact_occupancy[s] = where(afresh, m.occupancy_fix[s], m.exact_occupancy[s])
        find_flow(m, afresh)
    m.look_ahead()
