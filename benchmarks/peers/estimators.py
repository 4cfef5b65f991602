"""What an update may ask about the current policy: exactly, or by sampling.

Every quantity is computed on first use, so a rule pays only for those that it names.
"""

from functools import cached_property

import numpy as np


class Exact:
    """`known` is the (pi, factors, values) of a point that the last step already evaluated."""

    def __init__(self, run, theta, tau=None, known=None):
        self.run, self.ops, self.xp, self.tau = run, run.ops, run.ops.xp, tau
        self.keys, self.policy = run.method.estimator, run.method.policy_type(run, theta)
        if known is not None:
            self.policy.pi, self.factors, self.values = known
        self.pi = self.policy.pi

    @staticmethod
    def draws(keys, states, actions):
        """The shape of one step's uniform numbers; None if there are none or no fixed number."""

    def start(self):
        """The estimator's own state at t = 1."""
        return {}

    def observe(self, state, random):
        """Draw this step's samples; `random(k, shape)` is its k-th array of uniform numbers."""

    @property
    def known(self):
        return self.pi, self.factors, self.values

    @cached_property
    def reward(self):
        if self.tau is None:
            return self.run.reward
        return self.run.reward - self.tau * self.policy.log_pi

    @cached_property
    def factors(self):
        return self.run.solver.factor(self.pi)

    @cached_property
    def values(self):
        return self.run.solver.values(self.factors, self.mean(self.reward))

    @cached_property
    def occupancy(self):
        """d / (1 - gamma)."""
        return self.run.solver.visits(self.factors, self.run.mu)

    @cached_property
    def exact_q(self):
        return self.reward + self.run.solver.ahead(self.values) if self.run.gamma else self.reward

    @property
    def q(self):
        return self.exact_q

    @property
    def advantage(self):
        return self.q - self.values[:, None]

    @property
    def logit_gradient(self):
        local = self.pi * self.advantage
        return self.occupancy[:, None] * local if self.run.gamma else local

    @cached_property
    def gradient(self):
        gradient = self.logit_gradient
        if barrier := self.run.method.barrier:
            states, actions = self.pi.shape[:2]
            gradient = gradient + barrier / states * (1 / actions - self.pi)
        return self.policy.pull_back(gradient)

    @property
    def objective(self):
        return (self.run.mu * self.values).sum(0)

    def mean(self, table):
        return (self.pi * table).sum(1)


class Estimate(Exact):
    """q is replaced by `estimate`, which `observe` sets."""

    @property
    def q(self):
        return self.estimate

    @property
    def advantage(self):
        return self.q - self.mean(self.q)[:, None]

    @cached_property
    def cumulative_pi(self):
        return self.ops.cumsum(self.pi, 1)

    def choose(self, cumulative, u):
        """The first index whose cumulative probability exceeds u: (m, n, ...) and (m, ...)."""
        return (cumulative[:, :-1] <= u[:, None]).sum(1, dtype=np.int32)

    def first_state(self, u):
        """A draw from mu, which is uniform."""
        return (u * len(self.pi)).astype(np.int32)

    def act(self, s, u):
        """The pair s A + a."""
        return s * self.pi.shape[1] + self.choose(self.ops.pick(self.cumulative_pi, s), u)

    def move(self, pair, u):
        return self.choose(self.ops.pick(self.run.cumulative, pair), u)

    def at(self, table, pair):
        return self.ops.pick(table.reshape(-1, *table.shape[2:]), pair)

    def one_hot(self, pair):
        """(m, ...) to (m, S, A, ...)."""
        pairs = np.arange(np.prod(self.pi.shape[:2]), dtype=np.int32).reshape(self.pi.shape[:2])
        return self.ops.shared(pairs) == pair[:, None, None]


class Fresh(Estimate):
    @staticmethod
    def draws(keys, states, actions):
        return 1, states, actions

    def observe(self, state, random):
        error = 2 * random(0, self.pi.shape[:2]) - 1
        self.estimate = self.exact_q + self.keys["epsilon"] * error


class Adversarial(Estimate):
    def observe(self, state, random):
        epsilon, good = self.keys["epsilon"], self.exact_q > self.values[:, None]
        self.estimate = self.exact_q + self.xp.where(good, -epsilon, epsilon)


class GradientBandit(Estimate):
    """(R - b) (e_a - pi) from one pull with a Bernoulli reward."""

    @staticmethod
    def draws(keys, states, actions):
        return 2, 1

    def start(self):
        return {"earned": self.xp.zeros_like(self.run.mu)} if "baseline" in self.keys else {}

    def observe(self, state, random):
        action = self.choose(self.cumulative_pi, random(0, (1,)))
        paid = (random(1, (1,)) < self.at(self.reward, action)).astype(float)
        weight = paid
        if "earned" in state:
            weight = paid - state["earned"] / self.xp.maximum(state["t"] - 1, 1)
            state["earned"] += paid
        self.sampled = weight * (self.one_hot(action)[0] - self.pi)

    @property
    def logit_gradient(self):
        return self.sampled


class Reinforce(GradientBandit):
    """Walk a geometric time to a state of d, then sum the rewards of a second such walk.

    Both lengths are drawn first and one loop serves both walks, so runs wait for each other once.
    """

    @staticmethod
    def draws(keys, states, actions):
        return None

    def observe(self, state, random):
        xp, shape = self.xp, (self.keys.get("batch", 1),)
        waits = xp.log1p(-random(0, (2, *shape))) / np.log(self.run.gamma)
        begin, length = waits.astype(np.int32)
        end = begin + length

        def walk(carry):
            k, s, scored, total = carry
            pair = self.act(s, random(2 + 2 * k, shape))
            total += xp.where((begin <= k) & (k <= end), self.at(self.reward, pair), 0.0)
            following = self.move(pair, random(3 + 2 * k, shape))
            return k + 1, following, xp.where(k == begin, pair, scored), total

        _ = self.cumulative_pi  # A traced value must not be first made, and kept, inside the loop.
        s, last = self.first_state(random(1, shape)), end.max()
        carry = np.int32(0), s, s, xp.zeros(s.shape)
        _, _, scored, total = self.ops.repeat_while(lambda c: c[0] <= last, walk, carry)
        scale = 1 / (shape[0] * (1 - self.run.gamma))
        returns = (self.one_hot(scored) * (scale * total)[:, None, None]).sum(0)
        self.sampled = returns - self.pi * returns.sum(1)[:, None]


class TemporalDifference(Estimate):
    """One transition of expected TD(0) per step."""

    @staticmethod
    def draws(keys, states, actions):
        return 4, 1

    def start(self):
        """The position -1 means that the next state comes from mu."""
        position = self.xp.full(self.run.mu[:1].shape, -1, np.int32)
        return {"critic": self.xp.zeros_like(self.pi), "position": position}

    def observe(self, state, random):
        u = [random(k, (1,)) for k in range(4)]
        critic, s, gamma = state["critic"], state["position"], self.run.gamma
        pair = self.act(self.xp.where(s < 0, self.first_state(u[0]), s), u[1])
        following = self.move(pair, u[2])
        later = (self.ops.pick(self.pi, following) * self.ops.pick(critic, following)).sum(1)
        error = self.at(self.reward, pair) + gamma * later - self.at(critic, pair)
        self.estimate = state["critic"] = critic + self.one_hot(pair)[0] * (
            self.keys["alpha"] * error
        )
        state["position"] = self.xp.where(u[3] < gamma, following, -1)


class Design(Estimate):
    """Rollouts from a G-optimal design, for features whose first d rows are the identity.

    The other rows lie strictly inside their convex hull. So the design is those d pairs, and the
    least-squares weights are their mean returns.
    """

    @staticmethod
    def draws(keys, states, actions):
        return 2 * (keys["horizon"] - 1), len(keys["features"][0]) * keys["rollouts"]

    def observe(self, state, random):
        features, rollouts = np.asarray(self.keys["features"]), self.keys["rollouts"]
        points = np.arange(features.shape[1], dtype=np.int32).repeat(rollouts)
        runs = self.pi.shape[2:]

        def extend(k, carry):
            pair, total, discount = carry
            s = self.move(pair, random(2 * k, points.shape))
            pair = self.act(s, random(2 * k + 1, points.shape))
            return pair, total + discount * self.at(self.reward, pair), discount * self.run.gamma

        _ = self.cumulative_pi
        pair = self.xp.broadcast_to(self.ops.shared(points), (len(points), *runs))
        carry = pair, self.at(self.reward, pair), self.run.gamma
        _, total, _ = self.ops.repeat(0, self.keys["horizon"] - 1, extend, carry)
        weights = total.reshape(-1, rollouts, *runs).sum(1) / rollouts
        self.estimate = (features @ weights).reshape(self.pi.shape)


def estimator_type(keys, gamma):
    return {
        "exact": Exact,
        "noisy": {"fresh": Fresh, "adversarial": Adversarial}[keys.get("error", "fresh")],
        "reinforce": Reinforce if gamma else GradientBandit,
        "td": TemporalDifference,
        "g_design": Design,
    }[keys["kind"]]
