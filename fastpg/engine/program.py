"""A composition of parts at one lane width, and where each of its fields lies in memory.

A batch is one block of float64: [header, state, scratch | the same for the trial run | given].
Fields whose sizes are compile-time constants lie at constant offsets. The header, of int64, holds
the other sizes and the addresses of all other fields.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from fastpg.kernels.parts import Alias, Field, Size

GIVEN, TRIAL = "@given", "@trial"
ALIGNMENT = 16
"""In float64s: a multiple of the cache line and of the widest vector."""


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True, eq=False)
class Program:
    members: Mapping[str, Any]
    sizes: Mapping[str, int | None]
    """None where a size is read from the header, so that one compilation serves every value."""
    width: int
    unrolls: bool = True

    def lookup(self, name: str) -> tuple[str, Any]:
        """The member of this name, with its own name if this one is an alias."""
        member = self.members.get(name)
        return self.lookup(member.target) if isinstance(member, Alias) else (name, member)

    def constant(self, size: Size) -> int | None:
        return self.sizes[size] if isinstance(size, str) else size

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {k: v for k, v in sorted(self.members.items()) if isinstance(v, Field)}

    @cached_property
    def header(self) -> dict[str, int]:
        """The position of each word of the header."""
        floating = [
            name
            for name, field in self.fields.items()
            if field.role == "shared" or None in map(self.constant, field.shape)
        ]
        sizes = [f"#{name}" for name in sorted(self.sizes) if self.sizes[name] is None]
        return {name: k for k, name in enumerate([GIVEN, TRIAL, *sizes, *floating])}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Where the fields of constant size begin, from the header or from the given block."""
        return self.place({k: v or 0 for k, v in self.sizes.items()})[0]

    def place(self, sizes: Mapping[str, int]) -> tuple[dict[str, int], int, int]:
        """Each field's offset at these sizes, and the lengths of the run's and given blocks."""
        ends = {False: aligned(len(self.header)), True: 0}
        offsets = {}
        for name in sorted(self.fields, key=self.header.__contains__):
            field = self.fields[name]
            if field.role != "shared":
                is_given = field.role == "given"
                if name in self.header:
                    ends[is_given] = aligned(ends[is_given])
                offsets[name] = ends[is_given]
                ends[is_given] += prod(shape_of(field, sizes)) * self.width
        return offsets, aligned(ends[False]), aligned(ends[True])


def shape_of(field: Field, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[size] if isinstance(size, str) else size for size in field.shape)
