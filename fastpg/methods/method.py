"""One point of a [[method]] table: its components, checked against each other and the problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import isfunction
from pathlib import Path
from typing import Any

import numpy as np

from fastpg.errors import InputError, suggest
from fastpg.methods.component import Runs, by_label
from fastpg.methods.design import GDesign
from fastpg.methods.estimators import TD, Estimator, Exact, Noisy
from fastpg.methods.line_search import Armijo, LogArmijo
from fastpg.methods.network import MLP
from fastpg.methods.policies import Escort, FeaturePolicy, LogLinear, Policy, Simplex, Softmax
from fastpg.methods.reinforce import Reinforce
from fastpg.methods.rule import TRIALS, Rule
from fastpg.methods.rules import RULES, pg
from fastpg.methods.schedules import (
    ConstantEta,
    ConstantTau,
    Decay,
    Geometric,
    Halving,
    Power,
    Schedule,
    TwoStage,
)
from fastpg.methods.starts import Start
from fastpg.problems.stack import Shape
from fastpg.problems.userfile import load_function
from fastpg.schema import NonNegative, Table, choose

ETA_SCHEDULES = by_label(ConstantEta, Power, Geometric, Armijo, LogArmijo)
TAU_SCHEDULES = by_label(ConstantTau, TwoStage, Halving, Decay)
POLICIES = by_label(Softmax, LogLinear, MLP, Escort)
ESTIMATORS = by_label(Exact, Noisy, Reinforce, TD, GDesign)
KEYS = ("kind", "name", "eta", "tau", "barrier", "init", "policy", "estimator")
WIDEST_START = 700


class _Numbers(Table):
    eta: NonNegative = 0.0
    tau: NonNegative = 0.0
    barrier: NonNegative = 0.0


def find_rule(kind: Any, folder: Path, where: str) -> Rule:
    """The rule that a `kind` names: a built-in one, "file.py:name", or the rule itself."""
    if kind is None:
        raise InputError(f"{where}: the key 'kind' is required; {suggest('', RULES)}")
    if isinstance(kind, str):
        if ":" in kind or kind.endswith(".py"):
            kind = load_function(kind, folder)
        elif (name := kind.strip().lower()) in RULES:
            return RULES[name]
        else:
            raise InputError(f"{where}: unknown kind '{kind}'; {suggest(name, RULES)}")
    if isinstance(kind, Rule):
        return kind
    name = kind.__name__ if isfunction(kind) else repr(kind)
    raise InputError(
        f"{where}: the kind {name:.60} is not a rule; put @fastpg.rule above a function"
    )


@dataclass(frozen=True, eq=False)
class Method:
    rule: Rule
    keys: Mapping[str, float]
    """The rule's own hyperparameters."""
    eta: Schedule
    tau: Schedule
    barrier: float
    start: Start
    policy: Policy
    estimator: Estimator

    @classmethod
    def parse(cls, rule: Rule, keys: Mapping[str, Any], where: str) -> "Method":
        """From keys whose arithmetic is already resolved."""
        known = [*KEYS, *rule.own_keys]
        if unknown := [key for key in keys if key not in known]:
            raise InputError(f"{where}: unknown key '{unknown[0]}'; {suggest(unknown[0], known)}")
        plain = {k: keys[k] for k in _Numbers.model_fields if not isinstance(keys.get(k, {}), dict)}
        numbers = _Numbers.parse(plain, where)

        def schedule(key: str, kinds: Mapping[str, type[Schedule]]) -> Schedule:
            constant = {"schedule": "constant", "start": getattr(numbers, key)}
            table = constant if key in plain else keys.get(key, constant)
            return choose(kinds, table, f"{where}: {key}", "schedule")

        if isinstance(keys.get("barrier"), dict):
            raise InputError(f"{where}: barrier must be a number")
        return cls(
            rule,
            rule.parse_keys({k: v for k, v in keys.items() if k in rule.own_keys}, where),
            schedule("eta", ETA_SCHEDULES),
            schedule("tau", TAU_SCHEDULES),
            numbers.barrier,
            Start.parse(keys.get("init", "uniform"), where),
            choose(POLICIES, keys.get("policy", "softmax"), f"{where}: policy"),
            choose(ESTIMATORS, keys.get("estimator", "exact"), f"{where}: estimator"),
        )

    @cached_property
    def form(self) -> Policy:
        """The policy as it is computed: one-hot features are the table itself."""
        one_hot = isinstance(self.policy, LogLinear) and self.policy.features == "one_hot"
        return Simplex() if self.rule.on_simplex else Softmax() if one_hot else self.policy

    @property
    def entropic(self) -> bool:
        return self.tau.structure() != ("constant", False)

    @property
    def soft(self) -> bool:
        """Whether it aims at the soft optimum of one temperature."""
        return self.tau.structure() == ("constant", True)

    @property
    def estimates(self) -> bool:
        return not isinstance(self.estimator, Exact)

    @property
    def searches(self) -> bool:
        return isinstance(self.eta, Armijo)

    @cached_property
    def features(self) -> set[str]:
        """How it departs from plain tabular ascent on exact values with constant numbers."""
        present = {
            self.policy.label: self.policy.label != "softmax",
            self.estimator.label: self.estimates,
            "estimate": self.estimates,
            "tau": self.entropic,
            "scheduled tau": self.entropic and not self.soft,
            "scheduled eta": self.eta.label != "constant",
            "line search": self.searches,
            "barrier": self.barrier > 0,
        }
        return {name for name, holds in present.items() if holds}

    @property
    def tries_points(self) -> bool:
        """Whether it values points other than the iterate."""
        return self.rule.reads(*TRIALS) or self.searches

    def _refusals(self) -> dict[str, str]:
        rule, refused = self.rule, {}
        if not rule.reads("grad"):
            refused["barrier"] = (
                "the barrier acts through the gradient, which this rule does not use"
            )
        if rule.reads("natural_grad"):
            refused |= dict.fromkeys(("mlp", "escort"), "its natural gradient has no closed form")
        if rule is not pg:
            refused["line search"] = "a line search follows the plain gradient, so it needs pg"
        if self.tries_points:
            refused["barrier"] = "trial points are valued without the barrier"
            refused["scheduled tau"] = "trial points need one fixed objective"
        if rule.reads("grad_at") or self.searches:
            refused[self.estimator.label] = "trial points are valued exactly"
        if isinstance(self.tau, Decay):
            reason = "the decay schedule rescales tabular logits"
            refused |= dict.fromkeys(("loglinear", "mlp", "escort"), reason)
        return refused | dict(rule.refuses)

    def fitted(self, shape: Shape, available: Any) -> "Method":
        """This method for problems of a shape, or an InputError. `available()` gives their mask."""
        for feature, reason in self._refusals().items():
            if feature in self.features:
                raise InputError(f"{feature} has no meaning in this method: {reason}")
        if isinstance(self.form, FeaturePolicy):
            self.form.check_start(self.start)
        self.estimator.sizes(shape)
        start = self.start.fitted(self.theta_shape(shape))
        if start.label == "policy" or (start.label == "theta" and self.rule.on_simplex):
            start.check_probabilities(available(), allow_zero=self.rule.on_simplex)
        elif self.rule.leaps and start.spread > WIDEST_START:
            raise InputError(f"init: logits over {WIDEST_START} apart make the gradient underflow")
        return replace(self, start=start)

    def theta_shape(self, shape: Shape) -> tuple[int, ...]:
        sizes = {"S": shape.states, "A": shape.actions} | self.form.sizes(shape)
        return tuple(sizes[name] for name in self.form.theta_shape)

    def first_theta(self, runs: Runs) -> np.ndarray:
        if self.start.label == "theta":
            return runs.numbers["init.theta"]
        return self.form.first_theta(self.start, runs)

    @cached_property
    def components(self) -> dict[str, Any]:
        return {
            "eta": self.eta,
            "tau": self.tau,
            "policy": self.policy,
            "estimator": self.estimator,
        }

    @cached_property
    def numbers(self) -> dict[str, Any]:
        """What may differ between the lanes of a batch."""
        numbers = {"barrier": self.barrier} | self.start.numbers()
        for key, component in self.components.items():
            numbers |= component.numbers(key)
        return numbers | {f"rule.{key}": value for key, value in self.keys.items()}

    @cached_property
    def structure(self) -> tuple[Any, ...]:
        """What must be the same throughout a batch, besides the rule."""
        components = (component.structure() for component in self.components.values())
        return *components, self.start.label, self.barrier > 0

    def default_metrics(self) -> list[str]:
        sampled = ["optimal_prob"] if self.estimator.samples else []
        return ["gap", "soft_gap", *self.rule.metrics(self), *sampled]
