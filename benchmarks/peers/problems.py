"""A batch of problems, and the slow, plain arithmetic that sets peers up and scores them."""

from functools import cached_property

import numpy as np
from scipy import sparse


class Problems:
    """One problem per run: sparse transitions (S A, S) and rewards (S, A). mu = rho is uniform."""

    def __init__(self, transitions, rewards, gamma):
        self.transitions = [sparse.csr_array(table) for table in transitions]
        self.rewards, self.gamma = np.array(rewards), gamma
        self.runs, self.states, self.actions = self.rewards.shape
        self.density = self.transitions[0].nnz / (self.states**2 * self.actions)

    @cached_property
    def shaped(self):
        """Q* - V*, by value iteration. On these rewards the value is minus the gap."""
        moves = self.gamma * sparse.block_diag(self.transitions, format="csr")
        v = np.zeros((self.runs, self.states))
        for _ in range(self._sweeps):
            q = self.rewards + (moves @ v.ravel()).reshape(self.rewards.shape)
            v, before = q.max(2), v
            if np.ptp(v - before, axis=1).max() <= 1e-15 * np.abs(v).max():
                break
        return q - v[..., None]

    def gap(self, pi):
        """V*(rho) - V(rho) of the first runs' policies (runs, S, A), as a Neumann series."""
        moves = self.gamma * sparse.block_diag(self.transitions[: len(pi)], format="csr")
        starts = np.arange(0, pi.size + 1, self.actions)
        chain = sparse.csr_array((pi.ravel(), np.arange(pi.size), starts)) @ moves
        total = term = -(pi * self.shaped[: len(pi)]).sum(2).ravel()
        for _ in range(self._sweeps):
            term = chain @ term
            total = total + term
        return total.reshape(len(pi), -1).mean(1)

    @property
    def _sweeps(self):
        return int(np.log(1e-16) / np.log(self.gamma)) if self.gamma else 1
