"""From theta to probabilities, and a gradient in the logits back to theta."""

from functools import cached_property

import numpy as np

from benchmarks.peers.solvers import invert


class Softmax:
    """One policy at one theta. Nothing is computed until it is asked for."""

    def __init__(self, run, theta):
        self.run, self.ops, self.xp, self.theta = run, run.ops, run.ops.xp, theta
        self.keys = run.method.policy

    @staticmethod
    def shape(states, actions):
        return states, actions

    def logits(self):
        return self.theta

    @cached_property
    def _terms(self):
        logits = self.logits()
        shifted = logits - logits.max(1)[:, None]
        weights = self.xp.exp(shifted)
        return shifted, weights, weights.sum(1)[:, None]

    @cached_property
    def pi(self):
        _, weights, total = self._terms
        return weights * (1 / total)

    @cached_property
    def log_pi(self):
        shifted, _, total = self._terms
        return shifted - self.xp.log(total)

    def pull_back(self, gradient):
        return gradient

    def natural(self, point):
        return point.advantage


class Direct(Softmax):
    """theta is pi."""

    @property
    def pi(self):
        return self.theta


class Escort(Softmax):
    """pi proportional to |theta|^p, for an even p."""

    @cached_property
    def pi(self):
        weights = self.theta ** self.keys["p"]
        return weights * (1 / weights.sum(1))[:, None]

    def pull_back(self, gradient):
        return gradient * self.keys["p"] / self.theta


class LogLinear(Softmax):
    """logits = features . theta, with features (S A, d) that all runs share."""

    @staticmethod
    def shape(states, actions):
        return (-1,)

    @cached_property
    def features(self):
        return np.asarray(self.keys["features"])

    def logits(self):
        return (self.features @ self.theta).reshape(self.run.reward.shape)

    def pull_back(self, gradient):
        return self.features.T @ gradient.reshape(-1, *gradient.shape[2:])

    def natural(self, point):
        """F^-1 g, with F = sum d pi phi phi^T - sum d m m^T and m the mean feature of a state."""
        ops, phi = self.ops, self.features
        weight = point.occupancy[:, None] * self.pi
        squares = (phi[:, :, None] * phi[:, None]).reshape(len(phi), -1).T
        second = squares @ weight.reshape(-1, *weight.shape[2:])
        mean = (ops.shared(phi.reshape(*weight.shape[:2], -1)) * self.pi[:, :, None]).sum(1)
        first = ((point.occupancy[:, None] * mean)[:, None] * mean[:, :, None]).sum(0)
        inverse = invert(ops, second.reshape(first.shape) - first)
        return (inverse * point.gradient).sum(1)


class Network(LogLinear):
    """logits = w . tanh(W phi + b); theta joins W, b and w."""

    @cached_property
    def _layers(self):
        (width,), inputs = self.keys["hidden"], self.features.shape[1]
        weights, biases, output = self.xp.split(self.theta, [width * inputs, width * (inputs + 1)])
        weights = weights.reshape(width, inputs, *biases.shape[1:])
        return self.xp.tanh(self.xp.tensordot(self.features, weights, (1, 1)) + biases), output

    def logits(self):
        hidden, output = self._layers
        return (hidden * output).sum(1).reshape(self.run.reward.shape)

    def pull_back(self, gradient):
        hidden, output = self._layers
        runs = gradient.shape[2:]
        gradient = gradient.reshape(-1, 1, *runs)
        inner = gradient * output * (1 - hidden * hidden)
        weights = self.xp.tensordot(self.features, inner, (0, 0)).swapaxes(0, 1)
        parts = weights.reshape(-1, *runs), inner.sum(0), (gradient * hidden).sum(0)
        return self.xp.concatenate(parts)


POLICIES = {"softmax": Softmax, "escort": Escort, "loglinear": LogLinear, "mlp": Network}
