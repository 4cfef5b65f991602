"""Policy evaluation. One factorisation of M = I - gamma P_pi serves both solves.

`values` solves M v = r_pi, `visits` solves M^T x = mu, and `ahead` is gamma P v, shaped (S, A).
Each solver gets gamma P in the storage that its `store` chose.
"""

import jax.scipy.linalg
import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import linalg

KRYLOV_TOLERANCE = 1e-12


class Dense:
    """gamma P as (S, A, S, ...)."""

    def __init__(self, ops, moves):
        self.ops, self.moves = ops, moves

    @staticmethod
    def store(moves):
        """From a sparse (S A, S) matrix."""
        states = moves.shape[1]
        return moves.toarray().reshape(states, -1, states)

    def system(self, pi):
        return np.eye(len(pi)) - (pi[:, None] @ self.moves)[:, 0]

    def ahead(self, v):
        return (self.moves.reshape(-1, len(v)) @ v).reshape(len(v), -1)


class OneState(Dense):
    """A bandit has nothing to solve."""

    label = ""

    def factor(self, pi):
        return ()

    def values(self, factors, reward):
        return reward

    def visits(self, factors, mu):
        return self.ops.xp.ones_like(mu)


def invert(ops, matrix):
    """Unrolled Gauss-Jordan in place, with no pivoting: (n, n, ...)."""
    where = ops.xp.where
    for k, unit in enumerate(np.eye(len(matrix), dtype=bool)):
        pivot = ops.shared(unit)
        row = where(pivot, 1.0, matrix[k]) * (1 / matrix[k, k])
        others = where(pivot, 0.0, matrix) - matrix[:, k, None] * row
        matrix = where(pivot[:, None], row, others)
    return matrix


class GaussJordan(Dense):
    """Elementwise throughout, so every operation runs along the axis of runs."""

    label = "unrolled Gauss-Jordan"

    def system(self, pi):
        return self.ops.shared(np.eye(len(pi))) - (pi[:, :, None] * self.moves).sum(1)

    def ahead(self, v):
        return (self.moves * v).sum(2)

    def factor(self, pi):
        return invert(self.ops, self.system(pi))

    def values(self, inverse, reward):
        return (inverse * reward).sum(1)

    def visits(self, inverse, mu):
        return (inverse * mu[:, None]).sum(0)


class UnrolledLU(GaussJordan):
    """A third of Gauss-Jordan's arithmetic, in more and smaller operations."""

    label = "unrolled LU"

    def factor(self, pi):
        rest, factors = self.system(pi), []
        for _ in range(len(pi)):
            scale = 1 / rest[0, 0]
            column, row = rest[1:, 0] * scale, rest[0, 1:]
            factors.append((scale, column, row * scale))
            rest = rest[1:, 1:] - column[:, None] * row
        return factors

    def values(self, factors, reward):
        (scale, column, row), *rest = factors
        if not rest:
            return reward * scale
        tail = self.values(rest, reward[1:] - column * reward[0])
        return self.ops.xp.concatenate([reward[:1] * scale - (row * tail).sum(0), tail])

    def visits(self, factors, mu):
        return self.values([(scale, row, column) for scale, column, row in factors], mu)


class BatchedLapack(Dense):
    """NumPy's stacked routines. They keep no LU, so the inverse is what the solves share."""

    label = "stacked inverse"

    def __init__(self, ops, moves):
        super().__init__(ops, np.ascontiguousarray(np.moveaxis(moves, -1, 0)))

    def ahead(self, v):
        return np.moveaxis(np.matvec(self.moves, v.T[:, None]), 0, -1)

    def factor(self, pi):
        chain = np.vecmat(np.moveaxis(pi, -1, 0), self.moves)
        return np.moveaxis(np.linalg.inv(np.eye(len(pi)) - chain), 0, -1)

    def values(self, inverse, reward):
        return np.einsum("ijb,jb->ib", inverse, reward)

    def visits(self, inverse, mu):
        return np.einsum("ijb,ib->jb", inverse, mu)


class JaxLU(Dense):
    """M^T is dominant by columns, so LAPACK never swaps its rows and no permutation is applied."""

    label = "LAPACK LU"

    def factor(self, pi):
        return jax.lax.linalg.lu(self.system(pi).T)[0]

    def values(self, lu, reward):
        half = jax.scipy.linalg.solve_triangular(lu, reward, trans=1)
        return jax.scipy.linalg.solve_triangular(lu, half, 1, lower=True, unit_diagonal=True)

    def visits(self, lu, mu):
        half = jax.scipy.linalg.solve_triangular(lu, mu, lower=True, unit_diagonal=True)
        return jax.scipy.linalg.solve_triangular(lu, half)


class Lapack(Dense):
    """getrf and getrs, called directly and in place: M^T is already in Fortran order."""

    label = "LAPACK LU"

    def system(self, pi):
        matrix = (-pi[:, None] @ self.moves)[:, 0]
        matrix.ravel()[:: len(pi) + 1] += 1
        return matrix

    def factor(self, pi):
        return lapack.dgetrf(self.system(pi).T, overwrite_a=True)[:2]

    def values(self, factors, reward):
        return lapack.dgetrs(*factors, reward, trans=1)[0]

    def visits(self, factors, mu):
        return lapack.dgetrs(*factors, mu)[0]


class Sparse:
    """gamma P as CSR. The pattern of M is found once; one product then fills it from pi."""

    def __init__(self, ops, moves):
        self.moves, entries = moves, moves.tocoo()
        pairs, states = moves.shape
        origin, diagonal = entries.row.astype(np.int64) // (pairs // states), np.arange(states)
        places = np.concatenate([origin * states + entries.col, diagonal * (states + 1)])
        pattern, slot = np.unique(places, return_inverse=True)
        self.diagonal = slot[-states:]
        self.fill = sparse.csr_array(
            (-entries.data, (slot[:-states].astype(np.int32), entries.row)), (len(pattern), pairs)
        )
        rows_and_columns = np.array(np.divmod(pattern, states), np.int32)
        self.matrix = sparse.csr_array((np.ones(len(pattern)), rows_and_columns), (states, states))

    @staticmethod
    def store(moves):
        return moves

    def system(self, pi):
        self.matrix.data = self.fill @ pi.ravel()
        self.matrix.data[self.diagonal] += 1
        return self.matrix

    def ahead(self, v):
        return (self.moves @ v).reshape(len(v), -1)


class SuperLU(Sparse):
    label = "splu"

    def factor(self, pi):
        return linalg.splu(
            self.system(pi).T,
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )

    def values(self, lu, reward):
        return lu.solve(reward, "T")

    def visits(self, lu, mu):
        return lu.solve(mu)


class Krylov:
    """Each solve starts from the last step's solution."""

    label = "warm BiCGSTAB"
    iterate = staticmethod(linalg.bicgstab)
    last_values = last_visits = None

    def factor(self, pi):
        return self.system(pi)

    def values(self, matrix, reward):
        self.last_values = self.solve(matrix, reward, self.last_values)
        return self.last_values

    def visits(self, matrix, mu):
        self.last_visits = self.solve(matrix.T, mu, self.last_visits)
        return self.last_visits

    def solve(self, matrix, target, guess):
        # SciPy's test for a breakdown is absolute, so the system is scaled to lie well above it.
        scale = 1e12 / max(np.abs(target).max(), 1e-280)
        operator = linalg.LinearOperator(matrix.shape, matrix.__matmul__, dtype=float)
        guess = None if guess is None else guess * scale
        x, failed = self.iterate(operator, target * scale, guess, rtol=KRYLOV_TOLERANCE)
        if failed:
            x, _ = linalg.gmres(operator, target * scale, x, rtol=KRYLOV_TOLERANCE)
        return x / scale


class DenseBiCGSTAB(Krylov, Lapack):
    pass


class SparseBiCGSTAB(Krylov, Sparse):
    pass


class SparseGMRES(SparseBiCGSTAB):
    label = "warm GMRES"
    iterate = staticmethod(linalg.gmres)
