"""Short ways to state a problem, and an 80-digit solver that shares no code with the package."""

from pathlib import Path

import mpmath
import numpy as np

from fastpg.problems import parse_problem

DATA = Path(__file__).parents[2] / "data"
SMALL_P = np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]])
SMALL_R = np.array([[5.0, 10], [-1, 2]])
SMALL_V = [42.4418604651163, 36.0465116279070]


def table(kind, folder=DATA, **keys):
    return parse_problem({"kind": kind, **keys}, folder, "[problem]")


def built(kind, folder=DATA, instance=0, **keys):
    return table(kind, folder, **keys).draw(np.array([instance])).mdp(0)


def fingerprint(kind, folder=DATA, instance=0, **keys):
    return int(table(kind, folder, **keys).fingerprints(np.array([instance]))[0])


def dense(mdp):
    P = mdp.P if isinstance(mdp.P, np.ndarray) else mdp.P.toarray()
    return P.reshape(mdp.states, mdp.actions, mdp.states)


def random_arrays(seed, S, A, missing=0.0):
    rng = np.random.default_rng(seed)
    P, r = rng.dirichlet(np.full(S, 0.5), (S, A)), rng.normal(size=(S, A))
    absent = rng.random((S, A)) < missing
    absent[np.arange(S), rng.integers(A, size=S)] = False
    return P, np.where(absent, -np.inf, r)


def _eliminate(rows, b):
    """Solve a diagonally dominant system whose rows are {column: entry}."""
    for k, pivot in enumerate(rows):
        for i in range(k + 1, len(rows)):
            if k in rows[i]:
                factor = rows[i].pop(k) / pivot[k]
                rows[i] |= {j: rows[i].get(j, 0) - factor * x for j, x in pivot.items() if j > k}
                b[i] -= factor * b[k]
    for k in reversed(range(len(rows))):
        b[k] = (b[k] - sum(x * b[j] for j, x in rows[k].items() if j > k)) / rows[k][k]
    return b


@mpmath.workdps(80)
def precise_optimum(mdp, tau=0.0, guess=None):
    """V* and Q* - V* by (soft) policy iteration, rounded to float64 at the end."""
    P, gamma, tau = dense(mdp), mpmath.mpf(mdp.gamma), mpmath.mpf(tau)
    states = range(mdp.states)

    def distribution(p):
        scale = gamma / mpmath.fsum(p[p > 0].tolist())
        return {t: scale * p[t].item() for t in np.flatnonzero(p).tolist()}

    moves = [{a: distribution(P[s, a]) for a in np.flatnonzero(mdp.r[s] > -np.inf)} for s in states]
    V = [mpmath.mpf(v) for v in (np.zeros(mdp.states) if guess is None else guess).tolist()]
    for _ in range(500):
        rows, residual, advantage = [], [], np.full(mdp.r.shape, -np.inf)
        for s in states:
            Q = {a: sum(p * V[t] for t, p in m.items()) + mdp.r[s, a] for a, m in moves[s].items()}
            top = max(Q, key=Q.get)
            rest = {a: mpmath.exp((Q[a] - Q[top]) / tau) for a in Q if tau and a != top}
            bonus = tau * mpmath.log1p(sum(rest.values()))
            advantage[s, list(Q)] = [float(q - Q[top] - bonus) for q in Q.values()]
            row, total = {s: mpmath.mpf(1)}, 1 + sum(rest.values())
            for a, weight in (rest | {top: mpmath.mpf(1)}).items():
                row |= {t: row.get(t, 0) - weight / total * p for t, p in moves[s][a].items()}
            rows.append(row)
            residual.append(Q[top] + bonus - V[s])
        if all(abs(e) <= 1e-60 * abs(v) + 1e-300 for e, v in zip(residual, V, strict=True)):
            return np.array(V, float), advantage
        V = [v + step for v, step in zip(V, _eliminate(rows, residual), strict=True)]
    raise AssertionError("the reference solver did not converge")
