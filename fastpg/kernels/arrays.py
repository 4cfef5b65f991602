"""Small loops over whole arrays."""

from fastpg.kernels.lanes import Lanes, maximum, sqrt, where
from fastpg.kernels.parts import Array


def copy(source: Array, target: Array) -> None:
    """target = source."""
    for i in range(target.size):
        target[i] = source[i]


def dot(x: Array, y: Array) -> Lanes:
    """The sum of x y."""
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


def largest(x: Array) -> Lanes:
    """max(0, max x)."""
    top = 0.0
    for i in range(x.size):
        top = maximum(x[i], top)
    return top


def norm(x: Array) -> Lanes:
    """The Euclidean norm, scaled first because x^2 underflows long before x."""
    size = 0.0
    for i in range(x.size):
        size += abs(x[i])
    scale = where(size > 0.0, 1.0 / size, 0.0)
    total = 0.0
    for i in range(x.size):
        scaled = x[i] * scale
        total += scaled * scaled
    return size * sqrt(total)
