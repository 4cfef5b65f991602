"""Passes over the transition probabilities, dense or sparse.

`look_ahead` computes future[s, a] = sum_j P(j|s,a) deficit[j]. `sweep` does the same and, in the
same pass, inflow[j] = sum_{s,a} P(j|s,a) flow[s, a]. `spread` adds -sum_a P(.|s,a) discounted[s, a]
to a row.
"""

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
                p0, p1, p2, p3, flow = p[j, i], p[j + 1, i], p[j + 2, i], p[j + 3, i], m.flow[i]
                m.future[i] = m.future[i] + p0 * v0 + p1 * v1 + p2 * v2 + p3 * v3
                in0 += p0 * flow
                in1 += p1 * flow
                in2 += p2 * flow
                in3 += p3 * flow
            m.inflow[j], m.inflow[j + 1], m.inflow[j + 2], m.inflow[j + 3] = in0, in1, in2, in3

    def spread(m: Run, s: int, row: Array, first: int) -> None:
        for j in range(m.S):
            entry = row[first + j]
            for a in range(m.A):
                entry = entry - m.arrivals[j, s * m.A + a] * m.discounted[s, a]
            row[first + j] = entry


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
            future, flow = 0.0, m.flow[i]
            for k in range(m.row_start[i], m.row_start[i + 1]):
                j, chance = m.successor[k], m.chance[k]
                future = future + chance * m.deficit[j]
                m.inflow[j] = m.inflow[j] + chance * flow
            m.future[i] = future

    def spread(m: Run, s: int, row: Array, first: int) -> None:
        for i in range(s * m.A, (s + 1) * m.A):
            for k in range(m.row_start[i], m.row_start[i + 1]):
                j = first + m.successor[k]
                row[j] = row[j] - m.chance[k] * m.discounted[i]
