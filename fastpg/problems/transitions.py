"""An MDP from a list of transitions: the form of named families, CSV tables and Gymnasium."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from fastpg.problems import checks
from fastpg.problems.arrays import mean_rewards, to_csr
from fastpg.problems.mdp import MDP
from fastpg.problems.stack import Shape


class Transitions(NamedTuple):
    """Five vectors with one entry per transition.

    Repeats add up. A state and action with no transition is unavailable, and a state with none
    at all is terminal.
    """

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray

    @classmethod
    def gather(cls, groups: Iterable[tuple[Any, ...]]) -> Self:
        """Join groups of (state, action, next state, probability, reward), each broadcast."""
        spread = [[column.ravel() for column in np.broadcast_arrays(*group)] for group in groups]
        return cls(*map(np.concatenate, zip(*spread, strict=True)))

    def mdp(self, states: int, actions: int, name: checks.Namer | None = None, **keys: Any) -> MDP:
        """The MDP. `name` says what a message calls the row s*A + a; `keys` go to MDP."""
        pairs = states * actions
        shape = Shape.counted(states, actions, len(self.state))
        shape.require_memory()
        row, p = self.state * actions + self.action, self.probability.astype(float)
        r = mean_rewards(row, p, self.reward.astype(float), pairs)
        r[np.bincount(row, minlength=pairs) == 0] = -np.inf
        if shape.sparse:
            from scipy.sparse import coo_array

            rows = to_csr(coo_array((p, (row, self.next_state)), shape=(pairs, states)))
        else:
            rows = np.bincount(row * states + self.next_state, p, pairs * states)
            rows = rows.reshape(pairs, states)
        checks.normalise_rows(rows, r != -np.inf, name or checks.numbered(actions))
        terminal = np.bincount(self.state, minlength=states) == 0
        return MDP(rows, r.reshape(states, actions), terminal=terminal, **keys)
