"""LU factors of M = I - gamma P_pi, where discounted[s, a] = gamma pi(a|s).

M is diagonally dominant with no positive entry off the diagonal, so elimination needs no pivoting,
and solving for a non-negative right-hand side only ever adds terms of one sign. Each state's result
is then accurate relative to itself, even where states differ by 60 orders. Pivoting would lose
that.
"""

from fastpg.kernels.lanes import never_inline, unroll
from fastpg.kernels.parts import Array, Run, scratch, shared


def lapack_lu(routine: int, size: int, matrix: Array, pivots: Array) -> None:
    """Call dgetrf at the address `routine`. The compiler supplies the body."""
    raise NotImplementedError("only compiled code can call LAPACK by address")


def eliminate(m: Run) -> None:
    """Factor `lu` in place, row by row. Four earlier rows are subtracted for each store."""
    if m.tiny:
        unroll()
    lu = m.lu
    for i in range(m.S):
        for block in range(i // 4):
            k = 4 * block
            l0 = lu[i, k]
            l1 = lu[i, k + 1] - l0 * lu[k, k + 1]
            l2 = lu[i, k + 2] - l0 * lu[k, k + 2] - l1 * lu[k + 1, k + 2]
            l3 = lu[i, k + 3] - l0 * lu[k, k + 3] - l1 * lu[k + 1, k + 3] - l2 * lu[k + 2, k + 3]
            lu[i, k + 1], lu[i, k + 2], lu[i, k + 3] = l1, l2, l3
            for j in range(k + 4, m.S):
                near = lu[i, j] - l0 * lu[k, j] - l1 * lu[k + 1, j]
                lu[i, j] = near - l2 * lu[k + 2, j] - l3 * lu[k + 3, j]
        for k in range(i - i % 4, i):
            below = lu[i, k]
            for j in range(k + 1, m.S):
                lu[i, j] = lu[i, j] - below * lu[k, j]
        lu[i, i] = inverse = 1.0 / lu[i, i]
        for j in range(i + 1, m.S):
            lu[i, j] = lu[i, j] * inverse


class DenseFactors:
    """M = L U in one array: U has a unit diagonal, and L's diagonal is stored inverted."""

    lu = scratch("S", "S")

    def factor(m: Run) -> None:
        if m.iterates:
            never_inline()
        m.fill_matrix()
        eliminate(m)

    def solve(m: Run, x: Array) -> None:
        """x = M^-1 x."""
        if m.tiny:
            unroll()
        for i in range(m.S):
            total = x[i]
            for j in range(i):
                total -= m.lu[i, j] * x[j]
            x[i] = total * m.lu[i, i]
        for i in range(m.S - 2, -1, -1):
            total = x[i]
            for j in range(m.S - 1, i, -1):
                total -= m.lu[i, j] * x[j]
            x[i] = total

    def solve_transposed(m: Run, x: Array) -> None:
        """x = M^-T x."""
        if m.tiny:
            unroll()
        for i in range(m.S - 1):
            known = x[i]
            for j in range(i + 1, m.S):
                x[j] = x[j] - m.lu[i, j] * known
        for i in range(m.S - 1, -1, -1):
            known = x[i] * m.lu[i, i]
            x[i] = known
            for j in range(i):
                x[j] = x[j] - m.lu[i, j] * known


class LapackFactors(DenseFactors):
    """For one large run. LAPACK sees M^T, whose columns dominate, so it never pivots."""

    dgetrf = shared(1, kind="int64")
    pivots = scratch("S")

    def factor(m: Run) -> None:
        m.fill_matrix()
        lapack_lu(m.dgetrf[0], m.S, m.lu, m.pivots)
        for k in range(m.S):
            m.lu[k, k] = 1.0 / m.lu[k, k]


class SparseFactors:
    """The same factors on a fixed pattern that holds all the fill of any policy.

    States are eliminated in `order`. State s has its row of L in entries lower[s] to upper[s], in
    that order, and its row of U from there to lower[s + 1].
    """

    order = shared("S", kind="int32")
    lower = shared("S1", kind="int32")
    upper = shared("S", kind="int32")
    column = shared("fill", kind="int32")
    lu = scratch("fill")
    inverse_pivot = scratch("S")
    open_row = scratch("S")

    def factor(m: Run) -> None:
        row = m.open_row
        for rank in range(m.S):
            s = m.order[rank]
            for k in range(m.lower[s], m.lower[s + 1]):
                row[m.column[k]] = 0.0
            row[s] = 1.0
            m.spread(s, row, 0)
            for k in range(m.lower[s], m.upper[s]):
                earlier = m.column[k]
                entry = row[earlier]
                m.lu[k] = entry
                for e in range(m.upper[earlier], m.lower[earlier + 1]):
                    row[m.column[e]] = row[m.column[e]] - entry * m.lu[e]
            m.inverse_pivot[s] = 1.0 / row[s]
            for k in range(m.upper[s], m.lower[s + 1]):
                m.lu[k] = row[m.column[k]] * m.inverse_pivot[s]

    def solve(m: Run, x: Array) -> None:
        for rank in range(m.S):
            s = m.order[rank]
            _gather_row(m, x, s, m.lower[s], m.upper[s])
            x[s] = x[s] * m.inverse_pivot[s]
        for rank in range(m.S - 1, -1, -1):
            s = m.order[rank]
            _gather_row(m, x, s, m.upper[s], m.lower[s + 1])

    def solve_transposed(m: Run, x: Array) -> None:
        for rank in range(m.S):
            s = m.order[rank]
            _scatter_row(m, x, s, m.upper[s], m.lower[s + 1])
        for rank in range(m.S - 1, -1, -1):
            s = m.order[rank]
            x[s] = x[s] * m.inverse_pivot[s]
            _scatter_row(m, x, s, m.lower[s], m.upper[s])


def _gather_row(m: Run, x: Array, s: int, first: int, end: int) -> None:
    total = x[s]
    for k in range(first, end):
        total = total - m.lu[k] * x[m.column[k]]
    x[s] = total


def _scatter_row(m: Run, x: Array, s: int, first: int, end: int) -> None:
    known = x[s]
    for k in range(first, end):
        x[m.column[k]] = x[m.column[k]] - m.lu[k] * known
