"""The few operations that differ between NumPy and JAX."""

from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


class Numpy:
    """Eager arrays. `batched` says whether they end in an axis of runs."""

    xp = np

    def __init__(self, batched):
        self.batched = batched

    def shared(self, array):
        """Make an array that all runs share broadcast against theirs."""
        return array[..., None] if self.batched else array

    def cumsum(self, x, axis=0):
        return x.cumsum(axis)

    def pick(self, table, index):
        """table[index], run by run: (n, *row, ...) and (m, ...) give (m, *row, ...)."""
        if not self.batched:
            return table[index]
        return self.xp.moveaxis(table[index, ..., np.arange(table.shape[-1])], 1, -1)

    def repeat(self, first, last, body, state):
        for k in range(first, last):
            state = body(k, state)
        return state

    def repeat_while(self, unfinished, body, state):
        while unfinished(state):
            state = body(state)
        return state

    def compile(self, function, *example):
        return function


class Jax(Numpy):
    """Traced arrays, with the loop over steps compiled by XLA."""

    xp = jnp

    def cumsum(self, x, axis=0):
        """Written out: XLA's own is a windowed reduction, quadratic in the length."""
        return jnp.stack(list(accumulate(jnp.unstack(x, axis=axis))), axis)

    def repeat(self, first, last, body, state):
        return jax.lax.fori_loop(first, last, body, state)

    def repeat_while(self, unfinished, body, state):
        return jax.lax.while_loop(unfinished, body, state)

    def compile(self, function, *example):
        return jax.jit(function).lower(*example).compile()
