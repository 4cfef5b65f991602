"""What schedules, policies and estimators share: a spec table that brings parts to the program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastpg.problems.optimal import Optimum
from fastpg.problems.stack import Shape, Stack
from fastpg.schema import Table


@dataclass(frozen=True)
class Runs:
    """n runs about to be packed. Arrays have n rows, or one row that serves all."""

    problems: Stack
    optimum: Optimum
    """Without entropy."""
    instance: np.ndarray
    seed: np.ndarray
    numbers: Mapping[str, np.ndarray]

    @property
    def available(self) -> np.ndarray:
        return self.problems.r > -np.inf


class Component(Table):
    """Its float keys differ from lane to lane. Its other keys are the same throughout a batch."""

    label: ClassVar[str]
    kernels: ClassVar[tuple[type, ...]] = ()

    def parts(self, shape: Shape) -> tuple[type, ...]:
        """What it adds to the program."""
        return self.kernels

    def sizes(self, shape: Shape) -> dict[str, int]:
        """The sizes that its parts name. Raises InputError if it does not fit the problem."""
        return {}

    def inputs(self, runs: Runs) -> dict[str, Any]:
        """The values of its given and shared fields, beyond its own numbers."""
        return {}

    def numbers(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}.{k}": v for k, v in vars(self).items() if isinstance(v, float)}

    def structure(self) -> tuple[Any, ...]:
        return self.label, *((k, v) for k, v in vars(self).items() if not isinstance(v, float))


def by_label(*tables: Any) -> dict[str, Any]:
    return {table.label: table for table in tables}
