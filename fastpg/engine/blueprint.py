"""Everything that a batch of runs has in common, and the program that follows from it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

from fastpg.engine import cache
from fastpg.engine.loop import Loop, NoEta, policy_recorder, recorder, watcher
from fastpg.engine.machine import Kernel
from fastpg.engine.program import Program
from fastpg.engine.strategy import LARGEST_FACTORED, LARGEST_UNSHARED, Strategy
from fastpg.kernels import anchors, evaluation, factors, krylov, softmax, transitions
from fastpg.kernels.extrapolation import Extrapolated, ExtrapolatedOccupancy, Tabulated
from fastpg.kernels.parts import compose, part, scratch
from fastpg.kernels.refinement import Refined, RefinedOccupancy
from fastpg.methods import gaps, sampling
from fastpg.methods.estimators import Guessing
from fastpg.methods.least_squares import LeastSquares
from fastpg.methods.method import Method
from fastpg.methods.metrics import METRICS, Metric
from fastpg.methods.objective import Barrier, Objective
from fastpg.methods.policies import KeptGrad, LogLinear, Softmax
from fastpg.methods.rule import OF_THE_ITERATE, TRIALS
from fastpg.methods.schedules import Decay
from fastpg.methods.source import is_ours
from fastpg.problems.stack import Shape

LARGEST_CONSTANT = 32
"""Short loops gain from being unrolled. Longer ones share one compilation among all sizes."""
LARGEST_UNROLLED, MOST_UNROLLED_ACTIONS = 12, 6
"""Up to these sizes a row of P or of the policy fits in registers."""
RUNTIME_SIZES = ("one", "tries", "fill", "N", "longest_row", "targets", "rollouts", "rollout_steps")


@dataclass(frozen=True, eq=False)
class Blueprint:
    method: Method
    """Any one of the batch's methods: they differ only in their numbers."""
    shape: Shape
    noise: str | None
    strategy: Strategy
    metrics: tuple[str, ...]
    targets: tuple[tuple[str, float], ...]
    any_size: bool = False
    """Whether one compilation should serve every number of states and actions."""

    @property
    def bandit(self) -> bool:
        return self.strategy.factors == "none"

    @property
    def _refines(self) -> bool:
        return self.shape.sparse or self.shape.states > LARGEST_FACTORED

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The sizes that the spec decides. The others come with each problem."""
        S, A = self.shape.states, self.shape.actions
        sizes = {"S": S, "A": A, "SA": S * A, "S4": -(-S // 4) * 4, "S1": S + 1, "SA1": S * A + 1}
        # A costly node pays for a higher degree, unless a Krylov method leaves it too rough.
        sizes["depth"] = 6 if self._refines and self.strategy.factors != "krylov" else 5
        sizes["columns"] = len(self.metrics) + ("pi" in self.metrics) * (S * A - 1)
        sizes |= self.method.form.sizes(self.shape) | self.method.estimator.sizes(self.shape)
        return dict.fromkeys(RUNTIME_SIZES, 1) | {"targets": len(self.targets)} | sizes

    def _constant_sizes(self) -> dict[str, int | None]:
        def fixed(name: str) -> bool:
            size = self.sizes[name]
            if name in ("batch", "S") and size == 1:
                return True
            if name in (*RUNTIME_SIZES, "batch") or (self.any_size and name in ("S", "A")):
                return False
            factors = {"SA": "SA", "SA1": "SA", "S4": "S", "S1": "S"}.get(name)
            if name == "columns":
                return "pi" not in self.metrics
            return all(map(fixed, factors)) if factors else size <= LARGEST_CONSTANT

        return {name: size if fixed(name) else None for name, size in self.sizes.items()}

    @cached_property
    def _tracked(self) -> list[Metric]:
        watched = [METRICS[name] for name, _ in self.targets]
        return watched + [METRICS[name] for name in self.metrics if METRICS[name].tracks]

    @property
    def _reads_iterate(self) -> bool:
        return self.method.rule.reads(*OF_THE_ITERATE) or self.method.estimates

    @cached_property
    def flags(self) -> dict[str, bool]:
        shape, method, rule = self.shape, self.method, self.method.rule
        fixed = not self.any_size
        small = shape.states <= LARGEST_UNROLLED and shape.actions <= MOST_UNROLLED_ACTIONS
        return self._needs() | {
            "bandit": self.bandit,
            "alone": self.strategy.width == 1,
            "masked": shape.masked,
            "few_actions": fixed and shape.actions <= (3 if self.bandit else MOST_UNROLLED_ACTIONS),
            "tiny": fixed and small and self.strategy.width > 1,
            "entropic": method.entropic,
            "soft": method.soft,
            "has_barrier": method.barrier > 0,
            "estimates": method.estimates,
            "clips": rule.clips,
            "on_simplex": rule.on_simplex,
        }

    def _needs(self) -> dict[str, bool]:
        """What the kernel must compute at all, and what at every step and not just when saving."""
        method, rule, estimator = self.method, self.method.rule, self.method.estimator
        tracked = {need for metric in self._tracked for need in metric.needs}
        measured = tracked.union(*(METRICS[name].needs for name in self.metrics))
        fits = rule.reads("natural_grad") and isinstance(method.form, LogLinear)
        # A rule that reads only trial points leaves the iterate itself to the saved times.
        looks = bool(self._tracked) or self._reads_iterate
        values = bool(tracked) or (looks and estimator.needs_values)
        weighs_states = fits or rule.reads("grad", "grad_at", "occupancy")
        occupancy = weighs_states and estimator.exact_occupancy
        guesses = isinstance(estimator, Guessing)
        solves = values or (looks and occupancy)
        iterates = solves and self.strategy.iterates and not method.searches
        return {
            "fits_natural_grad": fits,
            "needs_grad": rule.reads("grad"),
            "needs_lead": not self.bandit or fits or method.entropic or guesses,
            "needs_occupancy": occupancy or "occupancy" in measured,
            "always_weighs": looks,
            "always_evaluates": values or iterates,
            "always_occupies": looks and occupancy,
            "iterates": iterates,
            "tracks_values": "values" in tracked,
            "tracks_gaps": "gaps" in tracked or ("soft_gaps" in tracked and not method.soft),
            "tracks_soft_gaps": "soft_gaps" in tracked,
        }

    @property
    def has_trial(self) -> bool:
        """Whether it needs memory for a second policy."""
        return self.method.rule.reads(*TRIALS) or (self.flags["iterates"] and self.method.entropic)

    def _policy(self) -> list[type]:
        method = self.method
        # A bandit's gradient can stay a formula, unless the update overwrites the weights.
        overwrites = method.searches or method.rule.on_simplex
        keeps = isinstance(method.form, Softmax) and (overwrites or not self.bandit)
        parts = [*method.form.parts(self.shape), *[KeptGrad] * keeps]
        parts += [LeastSquares] * self.flags["fits_natural_grad"]
        return parts if method.form.weighs_itself else [*parts, self._softmax()]

    def _softmax(self) -> type:
        method, rule = self.method, self.method.rule
        if rule.on_simplex:
            return softmax.Probabilities
        # Alone, an anchor's move reorders the sums that a search must repeat after a checkpoint.
        exact_sums = method.searches and self.flags["alone"]
        if method.eta.leaps or exact_sums or not self._reads_iterate:
            return softmax.Softmax
        creeps = (method.soft or rule.reads("grad")) and not rule.leaps
        return anchors.FixedAnchors if creeps else anchors.MovingAnchors

    def _transitions(self) -> list[type]:
        if self.shape.sparse:
            return [transitions.Sparse]
        dense = transitions.SharedDense if self.strategy.shares else transitions.Dense
        return [dense, *[transitions.Tiny] * self.flags["tiny"]]

    def _evaluation(self) -> list[type]:
        if self.bandit:
            exposed = self.method.entropic and not is_ours(self.method.rule.function)
            return [evaluation.Bandit, *[evaluation.KeptAdvantage] * exposed]
        kind, alone = self.strategy.factors, self.flags["alone"]
        large = alone and self.shape.states > LARGEST_UNSHARED
        solver = {
            "dense": factors.LapackFactors if large else factors.DenseFactors,
            "sparse": factors.SparseFactors,
            "krylov": krylov.Krylov,
        }[kind]
        parts = [*self._transitions(), solver]
        if not self.flags["iterates"]:
            return [*parts, evaluation.Direct]
        parts += [Refined if self._refines else Extrapolated]
        if self.flags["needs_occupancy"]:
            parts += [RefinedOccupancy if self._refines else ExtrapolatedOccupancy]
        return [*parts, *[Tabulated] * alone, *[krylov.Deflated] * (kind == "krylov")]

    def _sampling(self) -> list[type]:
        if not self.method.estimator.samples:
            return []
        dense = sampling.SharedDenseSampler if self.strategy.shares else sampling.DenseSampler
        chain = sampling.SparseSampler if self.shape.sparse else dense
        noise = [sampling.NOISES[self.noise]] if self.noise else []
        return [sampling.BanditSampler if self.bandit else chain, *noise]

    def _recording(self) -> list[type]:
        method = self.method
        unsoftened = gaps.EntropicGaps if method.entropic else gaps.PlainGaps
        parts: list[type] = [gaps.SoftGaps if method.soft else unsoftened]
        used = [METRICS[name] for name in self.metrics] + self._tracked
        parts += [metric.part for metric in used if metric.part]
        first = 0
        for name, targets in groupby(name for name, _ in self.targets):
            end = first + len(list(targets))
            parts.append(watcher(METRICS[name], first, end))
            first = end
        for column, name in enumerate(self.columns):
            record = policy_recorder if name == "pi" else recorder
            parts.append(record(METRICS[name], column))
        return parts

    @property
    def columns(self) -> list[str]:
        """The metrics in the order of the kernel's traces; the policy, which is wide, is last."""
        return sorted(self.metrics, key="pi".__eq__)

    @cached_property
    def program(self) -> Program:
        method, shape, theta = self.method, self.shape, self.method.form.theta_shape
        has_eta = method.rule.reads("eta") and not isinstance(method.tau, Decay)
        members = compose(
            Loop,
            part(probe=scratch(*theta), last_theta=scratch(*theta), **self.flags),
            *self._policy(),
            *self._evaluation(),
            Objective,
            *[Barrier] * self.flags["has_barrier"],
            *self._sampling(),
            *method.estimator.parts(shape),
            method.rule.part(theta),
            *(method.eta.parts(shape) if has_eta else [NoEta]),
            *method.tau.parts(shape),
            *self._recording(),
        )
        return Program(members, self._constant_sizes(), self.strategy.width, self.strategy.unrolls)

    @cached_property
    def kernel(self) -> Kernel:
        return cache.kernel(self.program)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k in self.__dataclass_fields__}

    @cached_property
    def footprint(self) -> tuple[int, int]:
        """About how many bytes a run needs in memory, and for its saved state."""
        sizes = self.sizes | {"N": self.shape.nonzeros, "fill": 10 * self.shape.nonzeros}
        total = {"given": 0, "state": 0, "scratch": 0, "shared": 0}
        for field in self.program.fields.values():
            total[field.role] += 8 * prod(sizes.get(size, size) for size in field.shape)  # type: ignore[arg-type,misc]
        own = (total["state"] + total["scratch"]) * (1 + self.has_trial)
        return own + total["given"], total["state"]


def step_cost(method: Method, shape: Shape, gamma: float) -> float:
    """Rough nanoseconds per step of one run, from the spec alone: shards must agree on it."""
    pairs = shape.states * shape.actions
    transitions = 3 * shape.nonzeros if shape.sparse else pairs * shape.states / 4
    cost = 3 + pairs * (0.5 if shape.states == 1 else 2) + transitions
    cost *= 1 + method.entropic / 2 + 2 * method.tries_points
    cost += pairs * method.form.sizes(shape).get("D", 0) / 3
    return cost + 15 * method.estimator.draws(shape, gamma)
