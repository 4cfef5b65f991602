"""Step sizes and temperatures over time."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from fastpg.kernels.arrays import norm
from fastpg.kernels.elementary import exp, log, log_normal
from fastpg.kernels.lanes import Lanes, Mask, any_lane, minimum, where
from fastpg.kernels.parts import Run, formula, given, hook, scratch, state
from fastpg.methods.component import Component, by_label
from fastpg.schema import NonNegative, Positive, Real

NEVER = 2.0**51
ROUNDING = 2.0**-50
Fraction = Annotated[Real, Field(gt=0, lt=1)]
Growth = Annotated[Real, Field(ge=1)]


class Schedule(Component):
    """A value of eta or tau for each t."""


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

        @hook
        def choose_eta(m: Run) -> None:
            next_stage(m.eta_clock, m.t, m.eta_stage, m.eta_growth)
            power = exp((m.t - m.eta_clock[0]) * log_normal(m.eta_ratio))
            m.eta = minimum(1e200, m.eta_start * power)

    label, kernels = "geometric", (Kernel,)
    start: Positive
    ratio: Positive
    stage: Growth = NEVER
    growth: Growth = 2.0


class Backtracking:
    """Shrink eta from `first_step` until the step is not `too_long`."""

    eta = scratch()
    eta_max = given(source="eta.eta_max")
    demand = given(source="eta.h")
    shrink = given(source="eta.shrink")

    @hook
    def choose_eta(m: Run) -> None:
        # The iterative solver's error would swamp the small gains on a plateau.
        gap = m.gap_at(m.theta) if m.iterates else m.objective_gap()
        size = norm(m.grad)
        eta = m.first_step(gap)
        searching = gap >= 0.0
        while any_lane(searching):
            for i in range(m.probe.size):
                m.probe[i] = m.theta[i] + eta * m.grad[i]
            after = m.gap_at(m.probe)
            share = m.demand * (eta * size) * (size / gap)
            searching = searching & (share > ROUNDING) & (after != gap)
            searching = searching & ~m.gains(after, gap, minimum(1e300, share)) & (eta > 0.0)
            eta = where(searching, eta * m.shrink, eta)
        m.eta = eta


class Armijo(Schedule):
    """Backtrack until the gap falls by h eta |g|^2."""

    class Kernel(Backtracking):
        def first_step(m: Run, gap: Lanes) -> Lanes:
            return m.eta_max

        def gains(m: Run, after: Lanes, gap: Lanes, share: Lanes) -> Mask:
            return after <= gap - share * gap

    label: ClassVar[str] = "armijo"
    kernels: ClassVar[tuple[type, ...]] = (Kernel,)
    eta_max: Positive
    h: Fraction = 0.5
    shrink: Fraction = 0.5


class LogArmijo(Armijo):
    """Backtrack from eta_max / gap until log gap falls by h eta |g|^2 / gap."""

    class LogKernel(Backtracking):
        def first_step(m: Run, gap: Lanes) -> Lanes:
            return minimum(1e300, m.eta_max / gap)

        def gains(m: Run, after: Lanes, gap: Lanes, share: Lanes) -> Mask:
            return log(after / gap) <= -share

    label, kernels = "log_armijo", (LogKernel,)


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

        @hook
        def choose_tau(m: Run) -> None:
            m.tau = m.tau_alpha * m.action_gap / log_normal(max(1.0 * m.t, 2.0))
            m.eta = 1.0 / m.tau

        @hook
        def after_update(m: Run) -> None:
            ratio = log_normal(m.t + 1.0) / log_normal(max(1.0 * m.t, 2.0))
            for i in range(m.theta.size):
                m.theta[i] *= ratio

    label, kernels = "decay", (Kernel,)
    alpha: Positive


ETA_SCHEDULES = by_label(ConstantEta, Power, Geometric, Armijo, LogArmijo)
TAU_SCHEDULES = by_label(ConstantTau, TwoStage, Halving, Decay)
