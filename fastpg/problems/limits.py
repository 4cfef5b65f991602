"""How much memory this process may use, and the refusal of work that needs more."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from fastpg.errors import InputError

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """The memory limits of a process's control groups (versions 2 and 1) and their parents."""
    for line in membership.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            leaf = Path(group.lstrip("/"))
            for folder in (leaf, *leaf.parents):
                with suppress(OSError, ValueError):
                    yield int((root / controller / folder / _LIMIT_FILES[controller]).read_text())


@cache
def memory_limit() -> int:
    """Bytes: the machine's memory, or less where a container or a batch job sets a limit."""
    limits = [sys.maxsize]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError):
        limits.extend(cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")))
    return min(limits)


def require_memory(needed: float, what: str) -> None:
    """Refuse `what` if it needs more bytes than there are."""
    if needed > memory_limit():
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, "
            f"and {memory_limit() / 1e9:,.1f} GB are available"
        )
