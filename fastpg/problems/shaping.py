"""r + gamma P V - V in about 78 bits, from float64 operations that make no rounding error."""

from dataclasses import replace

import numpy as np

from fastpg.problems.stack import Stack

_LEADING_BITS = np.uint64(2**64 - 2**27)


def _split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x = head + tail. A head has 26 bits, so the product of two heads is exact."""
    head = (x.view(np.uint64) & _LEADING_BITS).view(np.float64)
    return head, x - head


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """a + b = total + error, exactly (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _expect(stack: Stack, head: np.ndarray, tail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P (head + tail) as an exact leading part and a small rest, both (n, S, A).

    Adding and subtracting a bound on a row's sum rounds the row's products to one grid, on which
    they add up without error. Each row has its own grid, so small values keep their digits.
    """
    P, bound = stack.P, 4 * stack.expect(abs(head))
    if stack.sparse:
        entries, factor = P.data, head[0, P.indices]
        bound = np.repeat(bound.ravel(), np.diff(P.indptr))
    else:
        entries, factor, bound = P, head[:, None, None, :], bound[..., None]
    products, rest = _split(entries)
    products *= factor
    rest *= factor
    leading = products + bound
    leading -= bound
    products -= leading
    rest += products
    return _row_sums(stack, leading), _row_sums(stack, rest) + stack.expect(tail)


def _row_sums(stack: Stack, terms: np.ndarray) -> np.ndarray:
    """(n, S, A), from one term for each stored entry of P."""
    if stack.sparse:
        P = stack.P
        terms = type(P)((terms, P.indices, P.indptr), P.shape)
    return (terms @ np.ones(stack.r.shape[1])).reshape(stack.r.shape)


def _missing_mass(stack: Stack) -> np.ndarray:
    """1 less each row's sum, by the same method."""
    entries = stack.P.data if stack.sparse else stack.P
    leading = (entries + 4) - 4
    return (1 - _row_sums(stack, leading)) - _row_sums(stack, entries - leading)


def shaped(stack: Stack, V: np.ndarray) -> Stack:
    """The problems with the rewards r + gamma P V - V: the same advantages, and values less V.

    A stored row of P sums to 1 only to rounding, which would move each advantage by eps |V|. So
    the row is divided by its exact sum.
    """
    gamma_head, gamma_tail = _split(stack.gamma[:, None])
    V_head, V_tail = _split(V)
    head, tail = _split(gamma_head * V_head)
    leading, rest = _expect(stack, head, tail + gamma_head * V_tail + gamma_tail * V)
    rest += _missing_mass(stack) * (leading + rest)
    available = stack.r > -np.inf
    change, first_error = _two_sum(leading, -V[:, :, None])
    total, second_error = _two_sum(change, np.where(available, stack.r, 0))
    rewards = total + (rest + first_error + second_error)
    return replace(stack, r=np.where(available, rewards, -np.inf))
