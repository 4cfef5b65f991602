"""Numba's side of the engine: the only code that imports it, and only on a miss in the cache."""
