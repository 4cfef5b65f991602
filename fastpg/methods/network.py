"""An energy-based policy: the logit of (s, a) is a multilayer perceptron of phi(s, a)."""

from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np

from fastpg.kernels.elementary import tanh
from fastpg.kernels.lanes import Lanes, maximum, where
from fastpg.kernels.parts import Array, Run, given, hook, part, scratch, state
from fastpg.methods.component import Runs
from fastpg.methods.policies import FeaturePolicy, Parameterised
from fastpg.methods.starts import Start, normals
from fastpg.problems.stack import Shape
from fastpg.schema import ANY_CASE, Count


class Tanh:
    def activate(m: Run, x: Lanes) -> Lanes:
        return tanh(x)

    def steepness(m: Run, y: Lanes) -> Lanes:
        return 1.0 - y * y


class Relu:
    def activate(m: Run, x: Lanes) -> Lanes:
        return maximum(0.0, x)

    def steepness(m: Run, y: Lanes) -> Lanes:
        return where(y > 0.0, 1.0, 0.0)


class Perceptron(Parameterised):
    """Row i of `units` holds pair i's features and then its hidden layers; `errors` mirrors it."""

    theta = state("D")
    grad = scratch("D")
    features = given("SA", "F")
    units = scratch("SA", "U")
    errors = scratch("SA", "U")
    pair_slope = scratch("S", "A")

    @hook
    def find_logits(m: Run) -> None:
        for i in range(m.SA):
            for k in range(m.F):
                m.units[i, k] = m.features[i, k]
        m.forward()
        for i in range(m.SA):
            logit = 0.0
            for k in range(m.L):
                logit += m.theta[m.D - m.L + k] * m.units[i, m.U - m.L + k]
            m.logit[i] = logit

    def pull_back(m: Run, slope: Array, out: Array) -> None:
        for s in range(m.S):
            for a in range(m.A):
                m.pair_slope[s, a] = slope[s, a]
        for k in range(m.L):
            unit, weight, total = m.U - m.L + k, m.theta[m.D - m.L + k], 0.0
            for i in range(m.SA):
                total += m.pair_slope[i] * m.units[i, unit]
                m.errors[i, unit] = m.pair_slope[i] * weight * m.steepness(m.units[i, unit])
            out[m.D - m.L + k] = total
        m.backward(out)


def layer(first_unit: int, first_weight: int, inputs: int, outputs: int) -> tuple[type, type]:
    """The forward and the backward pass of one layer, with its sizes as constants."""
    out_unit, first_bias = first_unit + inputs, first_weight + inputs * outputs

    def forward(m: Run) -> None:
        for i in range(m.SA):
            for j in range(outputs):
                total = m.theta[first_bias + j]
                for k in range(inputs):
                    total += m.theta[first_weight + j * inputs + k] * m.units[i, first_unit + k]
                m.units[i, out_unit + j] = total
            for j in range(outputs):
                m.units[i, out_unit + j] = m.activate(m.units[i, out_unit + j])

    def backward(m: Run, out: Array) -> None:
        for j in range(outputs):
            for k in range(inputs):
                total = 0.0
                for i in range(m.SA):
                    total += m.errors[i, out_unit + j] * m.units[i, first_unit + k]
                out[first_weight + j * inputs + k] = total
            total = 0.0
            for i in range(m.SA):
                total += m.errors[i, out_unit + j]
            out[first_bias + j] = total
        for i in range(m.SA if first_unit else 0):
            for k in range(inputs):
                total = 0.0
                for j in range(outputs):
                    total += m.errors[i, out_unit + j] * m.theta[first_weight + j * inputs + k]
                m.errors[i, first_unit + k] = total * m.steepness(m.units[i, first_unit + k])

    return part(forward=hook(forward)), part(backward=hook(backward))


class MLP(FeaturePolicy):
    """logits = a network of the features."""

    label = "mlp"
    hidden: tuple[Count, ...] = (16,)
    activation: Annotated[Literal["tanh", "relu"], ANY_CASE] = "tanh"

    def _widths(self, features: int) -> tuple[int, ...]:
        return features, *self.hidden

    def sizes(self, shape: Shape) -> dict[str, int]:
        widths = self._widths(self.width(shape))
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths)) + widths[-1]
        return {"D": weights, "F": widths[0], "U": sum(widths), "L": widths[-1]}

    def parts(self, shape: Shape) -> tuple[type, ...]:
        layers: list[Any] = []
        unit = weight = 0
        for inputs, outputs in pairwise(self._widths(self.width(shape))):
            layers.append(layer(unit, weight, inputs, outputs))
            unit, weight = unit + inputs, weight + (inputs + 1) * outputs
        activation = {"tanh": Tanh, "relu": Relu}[self.activation]
        return Perceptron, activation, *(f for f, _ in layers), *(b for _, b in layers[::-1])

    def first_theta(self, start: Start, runs: Runs) -> np.ndarray:
        """Normal weights of variance 1 / inputs, and zero biases."""
        widths = self._widths(self.matrix(runs).shape[-1])
        scales = [
            *(np.repeat([i**-0.5, 0.0], [i * o, o]) for i, o in pairwise(widths)),
            np.full(widths[-1], widths[-1] ** -0.5 if start.label == "random" else 0.0),
        ]
        scale = np.concatenate(scales)
        return scale * normals(runs, scale.size) + 0.0
