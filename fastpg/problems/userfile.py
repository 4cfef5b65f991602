"""Functions from a user's own Python file."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from fastpg.errors import InputError, suggest
from fastpg.kernels.streams import digest


@contextmanager
def blame(filename: str) -> Iterator[None]:
    """Turn a failure of the user's code into one message that points at their line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
        line, text = (frames[-1].lineno, frames[-1].line) if frames else (None, None)
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == filename:
            line, text, cause = error.lineno, error.text, f"SyntaxError: {error.msg}"
        place = f"{filename}, line {line}" if line else filename
        raise InputError(f"{place}: {cause}" + (f"\n    {text.strip()}" if text else "")) from None


@cache
def _execute(filename: str, source: str) -> ModuleType:
    module = ModuleType(f"fastpg_user_{digest(source):016x}")
    module.__file__ = filename
    # Dataclasses look their module up while it runs. Afterwards it must not be importable, so
    # that cloudpickle sends its functions by value.
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module


def load_function(reference: str, folder: Path) -> object:
    """The object that `"file.py:name"` names. The file runs once for each content it has."""
    file, _, name = (part.strip() for part in reference.rpartition(":"))
    if not file or not name.isidentifier():
        raise InputError(f"'{reference}' must name a file and a function, as in 'my_file.py:name'")
    path = (folder / Path(file).expanduser()).resolve()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    filename = str(path)
    with blame(filename):
        source = decode_source(content)
        # With no modification time, linecache never swaps these lines for a later edit.
        lines = [line + "\n" for line in source.removesuffix("\n").split("\n")]
        linecache.cache[filename] = (len(source), None, lines, filename)
        names = vars(_execute(filename, source))
    if name not in names:
        functions = [key for key, value in names.items() if callable(value)]
        hint = suggest(name, functions) if functions else "it defines no function"
        raise InputError(f"{path} has no '{name}'; {hint}")
    return names[name]
