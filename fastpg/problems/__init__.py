"""What is solved: MDPs, their families and loaders, and their optimal solutions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastpg.errors import InputError, suggest
from fastpg.problems.mdp import MDP
from fastpg.problems.random_families import Bandit, Garnet, Tree
from fastpg.problems.table import ObjectProblem, ProblemTable

__all__ = ["KINDS", "ProblemTable", "parse_problem", "problem_class"]

KINDS: dict[str, type[ProblemTable]] = {table.label: table for table in (Bandit, Garnet, Tree)}


def problem_class(kind: Any, folder: Path) -> type[ProblemTable]:
    """The table that parses a kind: a name, `"file.py:function"`, a function or an MDP."""
    if isinstance(kind, MDP):
        return ObjectProblem
    if kind is None:
        raise InputError(f"a problem needs the key 'kind'; {suggest('', KINDS)}")
    if (name := str(kind).strip().lower()) not in KINDS:
        raise InputError(f"unknown problem kind {kind!r:.60}; {suggest(name, KINDS)}")
    return KINDS[name]


def parse_problem(keys: Mapping[str, Any], folder: Path, where: str) -> ProblemTable:
    """Validate and load one point of a problem table. Messages start with `where`."""
    keys = dict(keys)
    kind = keys.pop(next((key for key in keys if key.lower() == "kind"), "kind"), None)
    if isinstance(kind, MDP):
        keys["mdp"] = kind
    problem = problem_class(kind, folder).read(keys, folder, where)
    try:
        problem.check()
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return problem
