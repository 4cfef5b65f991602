"""Tables as CSV."""

from os import PathLike

import pandas as pd

from fastpg.errors import InputError

FORMULA = r"^(\s*[=+\-@]|[\t\r])"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def _as_text(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    words = column.astype("string")
    return words.mask(
        ~words.str.fullmatch(NUMBER, na=True), words.str.replace(FORMULA, r"'\1", regex=True)
    )


def write_csv(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write UTF-8 with full precision and no index."""
    safe = pd.DataFrame({name: _as_text(frame[name]) for name in frame})
    try:
        safe.to_csv(path, index=False)
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror or error}") from None
