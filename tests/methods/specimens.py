"""Problems that the method tests share. Sharing a shape shares its compilation."""

from dataclasses import replace

import naive
import numpy as np
from naive_theory import optimum


def random_problem(seed, states=4, actions=3, gamma=0.8, unavailable=False, noise=None):
    """A dense problem with rewards in [0, 1] and rho different from mu."""
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.full(states, 0.7), (states, actions))
    r = rng.uniform(size=(states, actions))
    mu, rho = rng.dirichlet(np.full(states, 3.0), 2)
    if unavailable:
        r[0, 0] = r[1, -1] = -np.inf
        r[2, 1:] = -np.inf
    return naive.problem(P, r, gamma, mu, rho, noise)


MDP = random_problem(0)
FIGURE_1 = naive.bandit([1.0, 0.9, 0.1])
FEATURES = np.random.default_rng(7).normal(size=(12, 3)).round(2).tolist()
RESTRICTED = random_problem(1, unavailable=True)


def with_ties(m):
    """The best action of state 0 gets a copy, and all actions of state 1 become one."""
    P, r = m.P.copy(), m.r.copy()
    best = optimum(m).q[0].argmax()
    P[0, best - 1], r[0, best - 1] = P[0, best], r[0, best]
    P[1], r[1] = P[1, 0], r[1, 0]
    return replace(m, P=P, r=r)


def with_absorbing_states(m):
    """The last state is terminal, and the one before it absorbs but still has a choice."""
    P, r = m.P.copy(), m.r.copy()
    P[-2:], r[-1] = np.eye(len(r))[-2:, None, :], 0
    return replace(m, P=P, r=r)


def chain(states, gamma, slip=0.0, **distributions):
    """Action 0 moves right and pays at the end; the others move left and pay a little at 0."""
    P, r = np.zeros((states, 4, states)), np.zeros((states, 4))
    for s in range(states):
        P[s, 0, min(s + 1, states - 1)] += 1 - slip
        P[s, 0, s] += slip
        P[s, 1:, max(s - 1, 0)] = 1
    r[-1, 0], r[0, 1:] = 1, 0.005
    return naive.problem(P, r, gamma, **distributions)


def grid(side, gamma):
    """Four moves that succeed with probability 3/4, on a floor of small random rewards."""
    cells = np.arange(side * side).reshape(side, side)
    walled = np.pad(cells, 1, mode="edge")
    moves = [walled[:-2, 1:-1], walled[2:, 1:-1], walled[1:-1, :-2], walled[1:-1, 2:]]
    P = np.stack([np.eye(cells.size)[move.ravel()] for move in moves], axis=1)
    P = 0.75 * P + 0.25 * P.mean(1, keepdims=True)
    r = np.random.default_rng(side).uniform(0, 0.1, (cells.size, 4))
    r[-1] += 0.9
    return naive.problem(P, r, gamma, rho=np.eye(cells.size)[0])


def garnet(seed, states, actions, branching, gamma, **distributions):
    rng = np.random.default_rng(seed)
    P = np.zeros((states, actions, states))
    for row in P.reshape(-1, states):
        row[rng.choice(states, branching, replace=False)] = rng.dirichlet(np.ones(branching))
    return naive.problem(P, rng.uniform(size=(states, actions)), gamma, **distributions)
