"""Random numbers for setting runs up, drawn for many runs at once.

Each stream is SplitMix64 (Steele, Lea and Flood) started from a hash of its purpose and keys. So
a draw depends on those keys alone: not on the batch, the grid or NumPy's version.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def digest(*pieces: str | bytes | np.ndarray) -> int:
    """A 64-bit hash of text and array contents, the same on every machine."""
    hasher = hashlib.blake2b(digest_size=8)
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            hasher.update(repr(piece.shape).encode())
            hasher.update(np.ascontiguousarray(piece).data)
        else:
            hasher.update(piece.encode() if isinstance(piece, str) else piece)
        hasher.update(b"\0")
    return int.from_bytes(hasher.digest(), "little")


def _scramble(z: np.ndarray) -> np.ndarray:
    """In place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z


def mix(*keys: ArrayLike) -> np.ndarray:
    """Hash non-negative integer keys, which broadcast together, into a uint64 vector."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = _scramble((state ^ np.asarray(key, np.uint64)) + GOLDEN)
    return state


def words(purpose: str, *keys: ArrayLike, count: int) -> np.ndarray:
    """The first `count` outputs of each key's stream: uint64, (keys, count)."""
    positions = np.arange(1, count + 1, dtype=np.uint64)
    return _scramble(mix(digest(purpose), *keys)[:, None] + GOLDEN * positions)


def uniforms(purpose: str, *keys: ArrayLike, count: int) -> np.ndarray:
    """Uniform numbers strictly between 0 and 1: (keys, count)."""
    return ((words(purpose, *keys, count=count) >> np.uint64(12)) + 0.5) * 2.0**-52


def normals(purpose: str, *keys: ArrayLike, count: int) -> np.ndarray:
    """Standard normal numbers, by Box and Muller: (keys, count)."""
    u = uniforms(purpose, *keys, count=2 * count)
    return np.sqrt(-2 * np.log(u[:, 0::2])) * np.cos(2 * np.pi * u[:, 1::2])
