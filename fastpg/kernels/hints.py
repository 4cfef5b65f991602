"""Hints to the compiler. They change how fast a kernel is, and never its result."""


def unroll() -> None:
    """Unroll the calling function's outermost loops, whose lengths must be constants."""


def forget() -> None:
    """Read fields from memory again after this point.

    LLVM otherwise carries entries from one loop to the next, runs out of registers, and copies them
    to the stack. A store costs as much as two multiplications.
    """
