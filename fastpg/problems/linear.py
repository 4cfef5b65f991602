"""The linear systems of a policy, (I - gamma P_pi) x = b and its transpose.

The entries of x can differ by hundreds of orders, and each must be right. The matrix is
diagonally dominant, so nothing here pivots, and iterations test each state's own residual.
"""

from typing import Any

import numpy as np

from fastpg.problems.checks import EPS
from fastpg.problems.stack import Stack

ELIMINATE_UP_TO = 12
FACTOR_UP_TO = 400
NEGLIGIBLE = 1e-300


def solve_policy(
    stack: Stack, pi: np.ndarray, b: np.ndarray, transpose: bool = False
) -> np.ndarray:
    """x (n, S) from pi (n, S, A) and b (n, S)."""
    if stack.sparse:
        return _solve_sparse(_sparse_flow(stack, pi[0]), b[0], transpose)[None]
    S = b.shape[1]
    matrix = np.eye(S) - stack.gamma[:, None, None] * (pi[:, :, None, :] @ stack.P)[:, :, 0]
    if S <= ELIMINATE_UP_TO:
        return _eliminate(matrix.mT if transpose else matrix, b)
    # LAPACK exchanges no rows of the transpose, whose columns are dominant.
    if transpose:
        return np.linalg.solve(matrix.mT, b[:, :, None])[:, :, 0]
    return (b[:, None, :] @ np.linalg.inv(matrix.mT))[:, 0]


def _eliminate(matrix: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination with the batch on the last axis, where NumPy's loops are long."""
    work = np.concatenate([matrix, b[:, :, None]], axis=2).transpose(1, 2, 0).copy()
    for k in range(len(work)):
        row = work[k, k + 1 :] / work[k, k]
        work[:, k + 1 :] -= work[:, k, None] * row
        work[k, k + 1 :] = row
    return work[:, -1].T.copy()


def _sparse_flow(stack: Stack, pi: np.ndarray) -> Any:
    """gamma P_pi as a csr_array (S, S)."""
    from scipy.sparse import csr_array

    S, A = pi.shape
    weights = stack.gamma[0] * pi.ravel()
    mixer = csr_array((weights, np.arange(S * A), A * np.arange(S + 1)), shape=(S, S * A))
    mixer.eliminate_zeros()
    return mixer @ stack.P


def _factor(flow: Any) -> Any:
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    matrix = (eye_array(flow.shape[0]) - flow).tocsc()
    return splu(matrix, diag_pivot_thresh=0, options={"SymmetricMode": True})


def fills_little(flow: Any) -> bool:
    """Whether the graph is like a chain or a plane grid: its envelope is of the order S^1.5.

    A random graph's is of the order S^2. Hubs, such as a state that all others reset to, are left
    out, since the factorisation puts them last.
    """
    from scipy.sparse import eye_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    S = flow.shape[0]
    if S <= FACTOR_UP_TO:
        return True
    graph = (flow + flow.T + eye_array(S)).tocsr()
    ordinary = np.flatnonzero(np.diff(graph.indptr) <= 2 * S**0.5)
    if len(ordinary) < S - S**0.5:
        return False
    graph = graph[ordinary][:, ordinary]
    position = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    widths = position - np.minimum.reduceat(position[graph.indices], graph.indptr[:-1])
    return bool(widths.sum() <= 3 * S**1.5)


def _backbone(flow: Any) -> Any:
    """Each state's loop and its likeliest move. These factor without fill."""
    from scipy.sparse import csr_array, diags_array

    loops = diags_array(flow.diagonal())
    moves = (flow - loops).tocoo()
    order = np.lexsort((-moves.data, moves.row))
    kept = order[np.diff(moves.row[order], prepend=-1) > 0]
    return loops + csr_array((moves.data[kept], (moves.row[kept], moves.col[kept])), flow.shape)


def _solve_sparse(flow: Any, b: np.ndarray, transpose: bool) -> np.ndarray:
    """Factor where that is cheap. Elsewhere use a Krylov method, preconditioned by the backbone.

    Each pass attacks only the residuals that are above their own state's rounding, so the noise
    of large entries does not hide the error of small ones.
    """
    from scipy.sparse.linalg import LinearOperator, lgmres

    side = "T" if transpose else "N"
    if fills_little(flow):
        return _factor(flow).solve(b, side)
    factors = _factor(_backbone(flow))
    flow = flow.T.tocsr() if transpose else flow
    matrix = LinearOperator(flow.shape, lambda x: x - flow @ x, dtype=float)
    guess = LinearOperator(flow.shape, lambda x: factors.solve(x, side), dtype=float)
    rounding = EPS * (8 + np.diff(flow.indptr))
    x = np.zeros_like(b)
    for _ in range(200):
        residual = b - matrix @ x
        noise = rounding * (abs(b) + abs(x) + flow @ abs(x)) + NEGLIGIBLE
        if (abs(residual) <= noise).all():
            return x
        residual[abs(residual) <= noise / 4] = 0
        size = abs(residual).max()
        x += size * lgmres(matrix, residual / size, rtol=1e-7, M=guess, inner_m=20, maxiter=20)[0]
    raise ArithmeticError("the evaluation of a policy did not converge")
