"""How kernels declare their memory, and how they are composed into one program.

A *part* is a class used as a namespace. It declares fields, and functions whose first argument `m`
is the run: `m.theta[s, a]` reads a field, `m.S` a size, and `m.evaluate()` calls whichever part of
the program defines `evaluate`. A later part overrides an earlier one. A bool is a compile-time
flag: the branch that it rules out is never compiled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Run = Any
"""The runs of one batch, as a kernel sees them."""
Array = Any
"""A field or formula, read as `x[s, a]`, by a flat index, or by each run's own flat index."""
Function = Callable[..., Any]
Size = str | int


@dataclass(frozen=True)
class Field:
    """Memory. `given` is packed from the spec, `state` is checkpointed, `scratch` is neither, and
    `shared` is one NumPy array that all lanes read."""

    role: Literal["given", "state", "scratch", "shared"]
    shape: tuple[Size, ...]
    kind: Literal["lanes", "bits", "float64", "int64", "int32"] = "lanes"
    source: str = ""


def given(*shape: Size, source: str = "") -> Any:
    """An input. `source` names the spec's number that fills it, if the field's name does not."""
    return Field("given", shape, source=source)


def state(*shape: Size, kind: Any = "lanes") -> Any:
    """What a run needs to continue. It starts at zero."""
    return Field("state", shape, kind)


def scratch(*shape: Size, kind: Any = "lanes") -> Any:
    """Working memory, rebuilt by each step or by the `restore` hook."""
    return Field("scratch", shape, kind)


def shared(*shape: Size, kind: Any = "float64") -> Any:
    """An input that is the same for every run of a batch, and is not copied."""
    return Field("shared", shape, kind)


@dataclass(frozen=True)
class Formula:
    """An array that is computed where it is read, so that loops over it fuse."""

    shape: tuple[Size, ...]
    function: Function


def formula(*shape: Size) -> Callable[[Function], Any]:
    """Make `f(m, *index)` readable as `m.f[index]`, or as `m.f` if it has no shape."""
    return lambda function: Formula(shape, function)


@dataclass(frozen=True)
class Alias:
    """Another name for a member."""

    target: str


@dataclass(frozen=True)
class Hook:
    """A function to which every part may add: all of them run, in the order of the parts."""

    functions: tuple[Function, ...] = ()


def hook(function: Function) -> Any:
    """Add `function` to the hook of its name."""
    return Hook((function,))


@dataclass(frozen=True)
class Applied:
    """A function that receives these members of the run in place of `m`."""

    function: Function
    arguments: tuple[str, ...]


def part(**members: Any) -> type:
    """A part made at run time."""
    return type("Part", (), members)


def compose(*parts: type) -> dict[str, Any]:
    """The members of a program, by name."""
    members: dict[str, Any] = {}
    for piece in dict.fromkeys(base for each in parts for base in each.__mro__[-2::-1]):
        for name, member in vars(piece).items():
            if isinstance(member, Hook) and name in members:
                members[name] = Hook(members[name].functions + member.functions)
            elif not name.startswith("__"):
                members[name] = member
    return members
