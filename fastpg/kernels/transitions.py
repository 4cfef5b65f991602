"""Passes over the transition probabilities, dense or sparse.

`look_ahead` computes future[s, a] = sum_j P(j|s,a) deficit[j]. `sweep` does the same and, in the
same pass, inflow[j] = sum_{s,a} P(j|s,a) node_flow[s, a].
`fill_matrix` sets lu = I - gamma P_pi, where discounted[s, a] = gamma pi(a|s).
"""

from fastpg.kernels.lanes import Lanes, unroll
from fastpg.kernels.parts import Array, Run, given, scratch, shared


class Dense:
    """P is stored by destination, so that the inner loops run over all S * A pairs.

    Destinations are padded with zeros to S4, a multiple of four: a pass takes four at a time, which
    leaves it limited by arithmetic and not by stores.
    """

    arrivals = given("S4", "SA")
    deficit = scratch("S4")
    inflow = scratch("S4")

    def look_ahead(m: Run) -> None:
        p, v = m.arrivals, m.deficit
        for i in range(m.SA):
            m.future[i] = 0.0
        for block in range(m.S4 // 4):
            j = 4 * block
            v0, v1, v2, v3 = v[j], v[j + 1], v[j + 2], v[j + 3]
            for i in range(m.SA):
                near = m.future[i] + p[j, i] * v0 + p[j + 1, i] * v1
                m.future[i] = near + p[j + 2, i] * v2 + p[j + 3, i] * v3

    def sweep(m: Run) -> None:
        p, v = m.arrivals, m.deficit
        for i in range(m.SA):
            m.future[i] = 0.0
        for block in range(m.S4 // 4):
            j = 4 * block
            v0, v1, v2, v3 = v[j], v[j + 1], v[j + 2], v[j + 3]
            in0, in1, in2, in3 = 0.0, 0.0, 0.0, 0.0
            for i in range(m.SA):
                p0, p1, p2, p3, flow = (
                    p[j, i],
                    p[j + 1, i],
                    p[j + 2, i],
                    p[j + 3, i],
                    m.node_flow[i],
                )
                m.future[i] = m.future[i] + p0 * v0 + p1 * v1 + p2 * v2 + p3 * v3
                in0 += p0 * flow
                in1 += p1 * flow
                in2 += p2 * flow
                in3 += p3 * flow
            m.inflow[j], m.inflow[j + 1], m.inflow[j + 2], m.inflow[j + 3] = in0, in1, in2, in3

    def fill_matrix(m: Run) -> None:
        for j in range(m.S):
            for s in range(m.S):
                m.lu[s, j] = minus_transition(m, s, j)
            m.lu[j, j] = m.lu[j, j] + 1.0


def minus_transition(m: Run, s: int, j: int) -> Lanes:
    """-gamma P_pi(j|s)."""
    if m.few_actions:
        unroll()
    entry = 0.0
    for a in range(m.A):
        entry = entry - m.arrivals[j, s * m.A + a] * m.discounted[s, a]
    return entry


class Tiny:
    """The sums of `Dense`, in the order that suits a deficit which fits in registers."""

    def fill_matrix(m: Run) -> None:
        for s in range(m.S):
            fill_row(m, s)

    def look_ahead(m: Run) -> None:
        for i in range(m.SA):
            m.future[i] = expected_deficit(m, i)


def fill_row(m: Run, s: int) -> None:
    unroll()
    for j in range(m.S):
        m.lu[s, j] = minus_transition(m, s, j)
    m.lu[s, s] = m.lu[s, s] + 1.0


def expected_deficit(m: Run, i: int) -> Lanes:
    unroll()
    future = 0.0
    for j in range(m.S):
        future = future + m.arrivals[j, i] * m.deficit[j]
    return future


class SharedDense(Dense):
    """One P for all lanes."""

    arrivals = shared("S4", "SA")


class Sparse:
    """One P for all lanes, in compressed rows: row s * A + a lists its successors."""

    row_start = shared("SA1", kind="int32")
    successor = shared("N", kind="int32")
    chance = shared("N")
    deficit = scratch("S")
    inflow = scratch("S")

    def look_ahead(m: Run) -> None:
        for i in range(m.SA):
            future = 0.0
            for k in range(m.row_start[i], m.row_start[i + 1]):
                future = future + m.chance[k] * m.deficit[m.successor[k]]
            m.future[i] = future

    def sweep(m: Run) -> None:
        for j in range(m.S):
            m.inflow[j] = 0.0
        for i in range(m.SA):
            future, flow = 0.0, m.node_flow[i]
            for k in range(m.row_start[i], m.row_start[i + 1]):
                j, chance = m.successor[k], m.chance[k]
                future = future + chance * m.deficit[j]
                m.inflow[j] = m.inflow[j] + chance * flow
            m.future[i] = future

    def fill_matrix(m: Run) -> None:
        for s in range(m.S):
            for j in range(m.S):
                m.lu[s, j] = 1.0 if j == s else 0.0
            m.spread(s, m.lu, s * m.S)

    def spread(m: Run, s: int, row: Array, first: int) -> None:
        for i in range(s * m.A, (s + 1) * m.A):
            for k in range(m.row_start[i], m.row_start[i + 1]):
                j = first + m.successor[k]
                row[j] = row[j] - m.chance[k] * m.discounted[i]
