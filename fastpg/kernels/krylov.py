"""Solving with M = I - gamma P_pi for one run of a sparse problem whose factors would fill in.

Such a problem mixes fast under most policies, so a step of value iteration is a good correction.
A solve from nothing alternates value iteration, which always converges and gives each state its
order of magnitude, with BiCGSTAB on the system scaled by those magnitudes.
"""

from math import inf, nan

from fastpg.kernels.arrays import copy, dot
from fastpg.kernels.extrapolation import UNDERFLOW
from fastpg.kernels.lanes import Lanes, any_lane, maximum, where
from fastpg.kernels.parts import Array, Run, given, scratch
from fastpg.kernels.refinement import NODE_RESIDUAL

MOST_ROUNDS = 200


class Krylov:
    tolerance = given()
    rhs = scratch("S")
    solution = scratch("S")
    magnitude = scratch("S")
    operand = scratch("S")
    product = scratch("S")
    residual = scratch("S")
    remainder = scratch("S")
    shadow = scratch("S")
    heading = scratch("S")
    heading_image = scratch("S")
    change = scratch("S")

    def factor(m: Run) -> None:
        pass

    def solve(m: Run, x: Array) -> None:
        copy(x, m.rhs)
        converge(m, False)
        copy(m.solution, x)

    def solve_transposed(m: Run, x: Array) -> None:
        copy(x, m.rhs)
        converge(m, True)
        copy(m.solution, x)


class Deflated:
    """Corrections without factors. Value iteration is slow only along the solution's own direction,
    so rescale the solution to cancel the mean residual."""

    def find_fixes(m: Run) -> None:
        residual, cost = 0.0, 0.0
        for s in range(m.S):
            residual += m.deficit_fix[s]
            cost += m.step_cost[s]
        rescale(m, m.deficit, m.deficit_fix, residual, cost)
        if m.needs_occupancy:
            residual = 0.0
            for s in range(m.S):
                residual += m.occupancy_fix[s]
            rescale(m, m.exact_occupancy, m.occupancy_fix, residual, 1.0 - m.gamma)


def rescale(m: Run, x: Array, fix: Array, residual: Lanes, rhs: Lanes) -> None:
    stretch = where(abs(residual) < 0.5 * rhs, m.gamma * residual / (rhs - residual), 0.0)
    for s in range(m.S):
        fix[s] = fix[s] + stretch * x[s]


def multiply(m: Run, transposed: bool) -> None:
    """product = gamma P_pi operand, or its transpose's."""
    x, y = m.operand, m.product
    for s in range(m.S):
        y[s] = 0.0
    for s in range(m.S):
        for i in range(s * m.A, (s + 1) * m.A):
            if not any_lane(m.discounted[i] != 0.0):
                continue
            if transposed:
                flow = m.discounted[i] * x[s]
                for k in range(m.row_start[i], m.row_start[i + 1]):
                    y[m.successor[k]] = y[m.successor[k]] + m.chance[k] * flow
            else:
                ahead = 0.0
                for k in range(m.row_start[i], m.row_start[i + 1]):
                    ahead = ahead + m.chance[k] * x[m.successor[k]]
                y[s] = y[s] + m.discounted[i] * ahead


def iterate(m: Run, transposed: bool) -> Lanes:
    """Move `operand` one step of value iteration; return its largest relative residual before."""
    multiply(m, transposed)
    worst = 0.0
    for s in range(m.S):
        new = m.rhs[s] + m.product[s]
        m.residual[s] = new - m.operand[s]
        m.magnitude[s] = maximum(new, m.operand[s]) + UNDERFLOW / m.tolerance
        m.operand[s] = new
        worst = maximum(abs(m.residual[s]) / m.magnitude[s], worst)
    return worst


def converge(m: Run, transposed: bool) -> None:
    """solution = M^-1 rhs, for rhs >= 0, with every state's relative residual within tolerance."""
    copy(m.rhs, m.operand)
    length, worst = 1, inf
    for _ in range(MOST_ROUNDS):
        for count in range(length + m.S):
            worst = iterate(m, transposed)
            if not any_lane((worst > m.tolerance) & ((worst > 0.7) | (count + 1 < length))):
                break
        copy(m.operand, m.solution)
        if not any_lane(worst > m.tolerance):
            return
        bicgstab(m, transposed, 60 + min(length, 2000))
        for s in range(m.S):
            back = m.solution[s] - m.residual[s]
            m.operand[s] = maximum(back + m.change[s] * m.magnitude[s], m.rhs[s])
        after = iterate(m, transposed)
        if not any_lane(after < 0.5 * worst):
            length = min(2 * length + 8, 2**24)
        if not any_lane(after < worst):
            copy(m.solution, m.operand)
    for s in range(m.S):
        m.solution[s] = nan


def apply_scaled(m: Run, x: Array, y: Array, transposed: bool) -> None:
    """y = D^-1 M D x, with D = diag(magnitude)."""
    for s in range(m.S):
        m.operand[s] = x[s] * m.magnitude[s]
    multiply(m, transposed)
    for s in range(m.S):
        y[s] = x[s] - m.product[s] / m.magnitude[s]


def bicgstab(m: Run, transposed: bool, most: int) -> None:
    """Solve D^-1 M D change = D^-1 residual, leaving `residual` as it was."""
    r, p, v, image = m.remainder, m.heading, m.heading_image, m.product
    for s in range(m.S):
        r[s] = p[s] = m.residual[s] / m.magnitude[s]
        # A shadow residual equal to a sparse r would soon be orthogonal to it.
        m.shadow[s], m.change[s] = 1.0 + (s * 0.6180339887498949) % 1.0, 0.0
    overlap = dot(m.shadow, r)
    for _ in range(most):
        apply_scaled(m, p, v, transposed)
        alpha = overlap / dot(m.shadow, v)
        if not any_lane(abs(alpha) < inf):
            break
        for s in range(m.S):
            r[s] = r[s] - alpha * v[s]
        apply_scaled(m, r, image, transposed)
        omega = dot(image, r) / (dot(image, image) + UNDERFLOW)
        misses = 0.0
        for s in range(m.S):
            m.change[s] = m.change[s] + alpha * p[s] + omega * r[s]
            r[s] = r[s] - omega * image[s]
            misses += where(abs(r[s]) > NODE_RESIDUAL, 1.0, 0.0)
        if not any_lane(misses > 0.0):
            break
        before, overlap = overlap, dot(m.shadow, r)
        beta = (overlap / before) * (alpha / omega)
        for s in range(m.S):
            p[s] = r[s] + beta * (p[s] - omega * v[s])
