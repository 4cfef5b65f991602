"""From theta to logits and back: each policy is the tabular gradient through one Jacobian."""

from math import inf
from typing import Any, ClassVar

import numpy as np

from fastpg.errors import InputError
from fastpg.kernels.arrays import multiply
from fastpg.kernels.elementary import exp, log
from fastpg.kernels.lanes import Lanes, any_lane, maximum, where
from fastpg.kernels.parts import Alias, Array, Run, formula, given, hook, scratch, state
from fastpg.kernels.softmax import Weights, find_lead, if_available, tally
from fastpg.methods.component import Component, Runs
from fastpg.methods.features import WithFeatures
from fastpg.methods.starts import Start, normals
from fastpg.problems.stack import Shape
from fastpg.problems.theory import softmax
from fastpg.schema import Positive


class Policy(Component):
    theta_shape: ClassVar[tuple[str, ...]] = ("S", "A")
    weighs_itself: ClassVar[bool] = False
    """Whether it brings its own weights, in place of a softmax of its logits."""

    def first_theta(self, start: Start, runs: Runs) -> np.ndarray:
        """theta at t = 1, unless the spec gives theta itself."""
        return start.logits(runs)


class Softmax(Policy):
    """logits = theta."""

    class Kernel:
        theta = state("S", "A")
        logit = Alias("theta")
        grad = Alias("slope")

        def pull_back(m: Run, slope: Array, out: Array) -> None:
            for s in range(m.S):
                for a in range(m.A):
                    out[s, a] = slope[s, a]

        @formula("S", "A")
        def natural_grad(m: Run, s: int, a: int) -> Lanes:
            return m.advantage[s, a] if m.bandit else m.horizon * m.advantage[s, a]

    label: ClassVar[str] = "softmax"
    kernels: ClassVar[tuple[type, ...]] = (Kernel,)


class Simplex(Softmax):
    """theta = pi, for the rules that move probabilities."""

    def first_theta(self, start: Start, runs: Runs) -> np.ndarray:
        return softmax(np.where(runs.available, start.logits(runs), -inf))


class PulledBack:
    @hook
    def find_directions(m: Run) -> None:
        if m.needs_grad:
            m.pull_back(m.slope, m.grad)


class KeptGrad(PulledBack):
    """With several states, reading a formula by a flat index would cost a division each time."""

    grad = scratch("S", "A")


class Parameterised(PulledBack):
    logit = scratch("S", "A")


class Escort(Policy):
    """pi is proportional to |theta|^p."""

    class Kernel(PulledBack, Weights):
        theta = state("S", "A")
        grad = scratch("S", "A")
        weight = scratch("S", "A")
        lead_size = scratch("S")
        exponent = given(source="policy.p")

        @formula("S", "A")
        def logit(m: Run, s: int, a: int) -> Lanes:
            # A finite logit for theta = 0 keeps pi log pi at 0.
            return maximum(-1e300, m.exponent * log(abs(m.theta[s, a])))

        @formula("S")
        def lead_logit(m: Run, s: int) -> Lanes:
            return m.exponent * log(m.lead_size[s])

        @formula("S", "A")
        def size(m: Run, s: int, a: int) -> Lanes:
            return abs(m.theta[s, a])

        def weigh(m: Run) -> None:
            """(|theta| / max |theta|)^p, which for p = 2 needs no exp or log."""
            squares = m.exponent == 2.0
            for s in range(m.S):
                m.lead_size[s] = find_lead(m, m.size, s)
                inverse = 1.0 / m.lead_size[s]
                for a in range(m.A):
                    ratio = if_available(m, s, a, m.theta[s, a] * inverse, 0.0)
                    m.weight[s, a] = ratio * ratio
                for a in range(m.A if any_lane(~squares) else 0):
                    power = if_available(
                        m, s, a, exp(m.exponent * log(m.size[s, a] * inverse)), 0.0
                    )
                    m.weight[s, a] = where(squares, m.weight[s, a], power)
                tally(m, s)

        weigh_afresh = weigh

        def pull_back(m: Run, slope: Array, out: Array) -> None:
            for s in range(m.S):
                for a in range(m.A):
                    theta = m.theta[s, a]
                    out[s, a] = where(theta == 0.0, 0.0, m.exponent * slope[s, a] / theta)

    label, kernels, weighs_itself = "escort", (Kernel,), True
    p: Positive = 2.0

    def first_theta(self, start: Start, runs: Runs) -> np.ndarray:
        return np.exp(start.logits(runs) / runs.numbers["policy.p"][:, None, None])


class FeaturePolicy(WithFeatures, Policy):
    theta_shape = ("D",)

    def inputs(self, runs: Runs) -> dict[str, Any]:
        return {"features": self.matrix(runs)}

    def check_start(self, start: Start) -> None:
        if start.label in ("worst", "policy"):
            raise InputError(
                f"init.{start.label} sets logits, which the policy '{self.label}' may be unable to "
                'represent; use "uniform", "random" or { theta = [...] }'
            )


class LogLinear(FeaturePolicy):
    """logits = features . theta."""

    class Kernel(Parameterised):
        theta = state("D")
        grad = scratch("D")
        features = given("SA", "D")
        kept_slope = scratch("S", "A")

        @hook
        def find_logits(m: Run) -> None:
            multiply(m.features, m.theta, m.logit)

        def pull_back(m: Run, slope: Array, out: Array) -> None:
            for s in range(m.S):
                for a in range(m.A):
                    m.kept_slope[s, a] = slope[s, a]
            for k in range(m.D):
                total = 0.0
                for i in range(m.SA):
                    total += m.kept_slope[i] * m.features[i, k]
                out[k] = total

    label, kernels = "loglinear", (Kernel,)

    def sizes(self, shape: Shape) -> dict[str, int]:
        return {"D": self.width(shape), "D1": self.width(shape) + 1}

    def first_theta(self, start: Start, runs: Runs) -> np.ndarray:
        size = self.matrix(runs).shape[-1]
        return normals(runs, size) if start.label == "random" else np.zeros((1, size))
