"""The natural gradient of a log-linear policy, by modified Gram-Schmidt.

The normal equations would square a condition number that already grows like 1 / min pi.
"""

from fastpg.kernels.lanes import Lanes, sqrt, unroll, where
from fastpg.kernels.parts import Run, hook, scratch

DEPENDENT = 1e-10


class LeastSquares:
    natural_grad = scratch("D")
    root_weight = scratch("S", "A")
    regressors = scratch("D1", "SA")  # weighted centred features; the last row is the advantage
    overlaps = scratch("D1", "D1")  # row k: with regressor k, once the earlier ones are removed
    first_size = scratch("D")

    @hook
    def find_directions(m: Run) -> None:
        set_up(m)
        for k in range(m.D):
            size = m.overlaps[k, k]
            inverse = where(size > DEPENDENT**2 * m.first_size[k], 1.0 / size, 0.0)
            for j in range(k + 1, m.D1):
                m.overlaps[k, j] *= inverse
                if k + 1 < m.D:
                    m.overlaps[k + 1, j] = remove(m, k, j)
        for k in range(m.D):
            m.natural_grad[k] = m.overlaps[k, m.D]
        for k in range(m.D - 1, 0, -1):
            for j in range(k):
                m.natural_grad[j] = m.natural_grad[j] - m.overlaps[j, k] * m.natural_grad[k]


def set_up(m: Run) -> None:
    """Fill the regressors, their sizes, and their overlaps with the first."""
    for k in range(m.D):
        m.first_size[k] = m.overlaps[0, k] = 0.0
    m.overlaps[0, m.D] = 0.0
    for s in range(m.S):
        for a in range(m.A):
            m.root_weight[s, a] = sqrt(m.occupancy[s] * m.pi[s, a])
        for k in range(m.D):
            centre(m, s, k)
        for a in range(m.A):
            i = s * m.A + a
            m.regressors[m.D, i] = m.root_weight[s, a] * m.horizon * m.advantage[s, a]
            m.overlaps[0, m.D] += m.regressors[m.D, i] * m.regressors[0, i]


def centre(m: Run, s: int, k: int) -> None:
    """Feature k in state s is centred through the lead's, where 1 - pi would cancel."""
    if m.few_actions:
        unroll()
    first = s * m.A
    lead, mean = m.features[m.lead[s] + first, k], 0.0
    for a in range(m.A):
        mean += m.weight[s, a] * (m.features[first + a, k] - lead)
    size, overlap = m.first_size[k], m.overlaps[0, k]
    for a in range(m.A):
        centred = (m.features[first + a, k] - lead) - mean * m.scale[s]
        m.regressors[k, first + a] = x = m.root_weight[s, a] * centred
        size += x * x
        overlap += x * m.regressors[0, first + a]
    m.first_size[k], m.overlaps[0, k] = size, overlap


def remove(m: Run, k: int, j: int) -> Lanes:
    """Take regressor k out of regressor j; return the overlap of what is left with k + 1."""
    x, share = m.regressors, m.overlaps[k, j]
    total = other = 0.0
    for i in range(m.SA):
        x[j, i] = x[j, i] - share * x[k, i]
        # Two sums take turns, so that neither waits for itself.
        total, other = other, total + x[j, i] * x[k + 1, i]
    return total + other
