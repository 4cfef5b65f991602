"""What the processor could do at best for the headline cells."""

from typing import NamedTuple

import numba
import numpy as np

from benchmarks.machine import timed


class Need(NamedTuple):
    """For one step of one run. `held` is the bytes that a batch must keep in cache."""

    products: float
    read: float
    held: int


def bandit(states, actions):
    """Per arm: 4 for the anchored series, 1 for the mean reward, 2 for the update.

    The offset, the anchor, the reward and the weight are each read once. Eight runs go together.
    """
    return Need(7 * actions, 32 * actions, 8 * 32 * actions)


def extrapolated(states, actions):
    """A step between nodes, with the nodes themselves free.

    Per state and action: two polynomials through the nodes, 5 for the softmax, 3 for the residuals,
    2 for the advantage and 2 for the update. Each coefficient and 7 other arrays are read once.
    """
    nodes, together = (5, 4) if states <= 32 else (6, 1)
    pairs = states * actions
    read = 8 * (2 * nodes + 7) * pairs
    return Need((2 * (nodes - 1) + 12) * pairs, read, together * read)


HEADLINES = {
    "bandit-20": bandit,
    "dense-10x5": extrapolated,
    "dense-21x4": extrapolated,
    "large-200x5": extrapolated,
}


def peak_products():
    """Fused multiply-adds per nanosecond, in a BLAS matrix product."""
    matrix, out = np.ones((600, 600)), np.empty((600, 600))
    return 600**3 / min(timed(np.matmul, matrix, matrix.T.copy(), out) for _ in range(20)) / 1e9


@numba.njit
def read(words, passes):
    """Integer sums have a latency of one cycle, so only the loads limit this loop."""
    total = 0
    for k in range(passes):
        words[0] = k
        for i in range(words.size):
            total += words[i]
    return total


def bandwidth(size):
    """Bytes per nanosecond read from an array of `size` bytes."""
    padded = np.ones(size // 8 + 8, np.int64)
    words, passes = padded[-padded.ctypes.data % 64 // 8 :][: size // 8], 10**9 // size
    return words.nbytes * passes / min(timed(read, words, passes) for _ in range(5)) / 1e9


def rows(results):
    """One row for each headline cell among `results`."""
    peak, table = peak_products(), []
    for name in [name for name in HEADLINES if name in results]:
        result = results[name]
        need = HEADLINES[name](result["states"], result["actions"])
        rate = bandwidth(need.held)
        bounds = need.products / peak, need.read / rate
        table.append(
            {
                "Cell": name,
                "FMAs": round(need.products),
                "Peak FMA/ns": peak,
                "Arithmetic ns": bounds[0],
                "Bytes read": need.read,
                "Working set kB": need.held / 1e3,
                "Bytes/ns there": rate,
                "Memory ns": bounds[1],
                "fastpg ns": result["ours"],
                "Times the limit": result["ours"] / max(bounds),
            }
        )
    return table
