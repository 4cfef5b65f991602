"""How a sampled reward scatters around its mean r."""

from typing import ClassVar

from fastpg.schema import NonNegative, Positive, Table


class Noise(Table):
    kind: ClassVar[str]
    unit_rewards: ClassVar[bool] = True
    """Whether the means must lie in [0, 1]."""


class Bernoulli(Noise):
    """1 with probability r, else 0."""

    kind = "bernoulli"


class Gaussian(Noise):
    """r plus sigma times a standard normal number."""

    kind = "gaussian"
    unit_rewards = False
    sigma: NonNegative = 1.0


class Beta(Noise):
    """Beta(c r, c (1-r)), with c the concentration."""

    kind = "beta"
    concentration: Positive = 2.0


NOISES: dict[str, type[Noise]] = {noise.kind: noise for noise in (Bernoulli, Gaussian, Beta)}
