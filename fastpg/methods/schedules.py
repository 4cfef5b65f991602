"""Step sizes and temperatures over time."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from fastpg.kernels.elementary import exp, log_normal
from fastpg.kernels.lanes import Lanes, Mask, minimum, where
from fastpg.kernels.parts import Run, formula, given, hook, scratch, state
from fastpg.methods.component import Component
from fastpg.schema import NonNegative, Positive, Real

NEVER = 2.0**51
ROUNDING = 2.0**-50
Growth = Annotated[Real, Field(ge=1)]


class Schedule(Component):
    """A value of eta or tau for each t."""

    leaps: ClassVar[bool] = False
    """Whether it keeps steps long as the gradient shrinks."""


def round_up(x: Lanes) -> Lanes:
    x = minimum(NEVER, x) * (1.0 - ROUNDING)
    nearest = (x + 2.0**52) - 2.0**52
    return where(nearest < x, nearest + 1.0, nearest)


def next_stage(clock: Any, t: int, first: Lanes, growth: Lanes) -> Mask:
    """Whether a stage begins at t. `clock` holds the stage's first t, and its length unrounded."""
    if t == 1:
        clock[0], clock[1] = 1.0, first
    begins = t >= clock[0] + round_up(clock[1])
    clock[0] = where(begins, t, clock[0])
    clock[1] = where(begins, clock[1] * growth, clock[1])
    return begins


class ConstantEta(Schedule):
    """eta = start."""

    class Kernel:
        eta = given(source="eta.start")

    label, kernels = "constant", (Kernel,)
    start: NonNegative


class Power(Schedule):
    """eta = start / t^p."""

    class Kernel:
        eta = scratch()
        eta_start = given(source="eta.start")
        eta_power = given(source="eta.p")

        @hook
        def choose_eta(m: Run) -> None:
            m.eta = m.eta_start * exp(-m.eta_power * log_normal(1.0 * m.t))

    label, kernels = "power", (Kernel,)
    start: Positive
    p: Real = 0.5


class Geometric(Schedule):
    """eta = start ratio^k, where k counts the steps since the stage began."""

    class Kernel:
        eta = scratch()
        eta_start = given(source="eta.start")
        eta_ratio = given(source="eta.ratio")
        eta_stage = given(source="eta.stage")
        eta_growth = given(source="eta.growth")
        eta_clock = state(2)
        log_ratio = scratch()

        @hook
        def restore(m: Run) -> None:
            m.log_ratio = log_normal(m.eta_ratio)

        @hook
        def choose_eta(m: Run) -> None:
            next_stage(m.eta_clock, m.t, m.eta_stage, m.eta_growth)
            power = exp((m.t - m.eta_clock[0]) * m.log_ratio)
            m.eta = minimum(1e200, m.eta_start * power)

    label, kernels = "geometric", (Kernel,)
    start: Positive
    ratio: Positive
    stage: Growth = NEVER
    growth: Growth = 2.0


class NoEntropy:
    @formula()
    def tau(m: Run) -> Lanes:
        return 0.0


class ConstantTau(Schedule):
    """tau = start."""

    class Kernel:
        tau = given(source="tau.start")

    label = "constant"
    start: NonNegative

    def parts(self, shape: Any) -> tuple[type, ...]:
        return (self.Kernel if self.start else NoEntropy,)

    def structure(self) -> tuple[Any, ...]:
        return self.label, self.start > 0


class TwoStage(Schedule):
    """tau = start until t = switch, and then 0."""

    class Kernel:
        tau = scratch()
        tau_start = given(source="tau.start")
        tau_switch = given(source="tau.switch")

        @hook
        def choose_tau(m: Run) -> None:
            m.tau = where(m.t <= m.tau_switch, m.tau_start, 0.0)

    label, kernels = "two_stage", (Kernel,)
    start: Positive
    switch: Growth


class Halving(Schedule):
    """tau = start, halved at each new stage."""

    class Kernel:
        tau = state()
        tau_start = given(source="tau.start")
        tau_stage = given(source="tau.stage")
        tau_growth = given(source="tau.growth")
        tau_clock = state(2)

        @hook
        def start(m: Run) -> None:
            m.tau = m.tau_start

        @hook
        def choose_tau(m: Run) -> None:
            begins = next_stage(m.tau_clock, m.t, m.tau_stage, m.tau_growth)
            m.tau = where(begins, 0.5 * m.tau, m.tau)

    label, kernels = "halving", (Kernel,)
    start: Positive
    stage: Growth
    growth: Growth = 2.0


class Decay(Schedule):
    """tau = alpha Delta* / log t, with eta = 1 / tau and theta rescaled (Mei et al.)."""

    class Kernel:
        tau = scratch()
        eta = scratch()
        tau_alpha = given(source="tau.alpha")
        action_gap = given()
        log_t = scratch()

        @hook
        def restore(m: Run) -> None:
            m.log_t = log_normal(max(m.t + 1.0, 2.0))

        @hook
        def choose_tau(m: Run) -> None:
            m.tau = m.tau_alpha * m.action_gap / m.log_t
            m.eta = 1.0 / m.tau

        @hook
        def after_update(m: Run) -> None:
            before, m.log_t = m.log_t, log_normal(m.t + 1.0)
            ratio = m.log_t / before
            for i in range(m.theta.size):
                m.theta[i] *= ratio

    label, kernels = "decay", (Kernel,)
    alpha: Positive
