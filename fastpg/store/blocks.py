"""Blocks: the columns of some runs, in memory or in a file, and how rows are cut and joined.

`t`, `target` and `target_metric` are coordinates. `state` and `theta` are ragged: every run's values
end to end, with lengths in `state_size` and `theta_size`. `hitting_time` is (run, target). Any other
column is a number per run, or a trace along t.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Block = dict[str, np.ndarray]
Target = tuple[str, float]
COORDINATES = ("t", "target", "target_metric")
RAGGED = ("state", "theta")
LARGEST_SKIP = 2**15
"""Entries that are cheaper to read and discard than to seek over."""


def coordinates(times: np.ndarray, targets: Sequence[Target]) -> Block:
    return {
        "t": times,
        "target": np.array([value for _, value in targets], float),
        "target_metric": np.array([name for name, _ in targets], object),
    }


def targets_of(block: Mapping[str, Any]) -> tuple[Target, ...]:
    return tuple(zip(block["target_metric"][:], block["target"][:].tolist(), strict=True))


def size_of(block: Block) -> int:
    return sum(column.nbytes for column in block.values())


def _spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices start, start + 1, ... of each span, end to end."""
    ends = lengths.cumsum()
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def _read(column: Any, index: np.ndarray) -> np.ndarray:
    """column[index] for a sorted index, through a few slices: HDF5 is slow at anything else."""
    if not len(index):
        return column[:0]
    steps = np.diff(index)
    if (steps == 1).all():
        return column[index[0] : index[-1] + 1]
    jumps = np.flatnonzero(steps * np.prod(column.shape[1:]) > LARGEST_SKIP) + 1
    return np.concatenate([column[k[0] : k[-1] + 1][k - k[0]] for k in np.split(index, jumps)])


def take(source: Mapping[str, Any], rows: np.ndarray, names: Iterable[str]) -> Block:
    """These columns at these rows, which are sorted and distinct."""
    block = {name: source[name][:] for name in COORDINATES}
    for name in names:
        if name in RAGGED:
            sizes = source[f"{name}_size"][: rows[-1] + 1]
            block[name] = _read(source[name], _spans((sizes.cumsum() - sizes)[rows], sizes[rows]))
        elif name not in COORDINATES:
            block[name] = _read(source[name], rows)
    return block


def template(sources: Iterable[Mapping[str, Any]], names: Any = None) -> dict[str, tuple[int, ...]]:
    """Every column of the sources, with the largest shape that it has after its run and t axes."""
    shapes: dict[str, Any] = {}
    for source in sources:
        for name in source if names is None else names(source):
            if name not in COORDINATES:
                shape = source[name].shape
                shapes[name] = np.maximum(shapes.get(name, shape), shape)
    return {name: tuple(map(int, shape[1:])) for name, shape in shapes.items()}


def join(
    pieces: Sequence[tuple[Block, np.ndarray, np.ndarray]],
    axes: Block,
    shapes: Mapping[str, tuple[int, ...]],
) -> Block:
    """One block on the coordinates `axes`. Each piece is (block, its rows, where they go)."""
    count = sum(len(places) for _, _, places in pieces)
    joined = dict(axes)
    for name, shape in shapes.items():
        if name not in RAGGED:
            joined[name] = _joined_column(pieces, name, (count, *shape), axes)
    for name in (name for name in RAGGED if name in shapes):
        sizes = joined[f"{name}_size"]
        joined[name], starts = np.empty(sizes.sum()), sizes.cumsum() - sizes
        for block, rows, places in pieces:
            own = block[f"{name}_size"]
            if (own == own[0]).all() and (sizes == own[0]).all():
                joined[name].reshape(count, -1)[places] = block[name].reshape(len(own), -1)[rows]
            else:
                values = block[name][_spans((own.cumsum() - own)[rows], own[rows])]
                joined[name][_spans(starts[places], own[rows])] = values
    return joined


def _joined_column(
    pieces: Sequence[Any], name: str, shape: tuple[int, ...], axes: Block
) -> np.ndarray:
    holders = [piece for piece in pieces if name in piece[0]]
    dtype = holders[0][0][name].dtype if holders else np.dtype(float)
    if len(shape) > 1:
        shape = (shape[0], len(axes["target" if name == "hitting_time" else "t"]), *shape[2:])
    column = np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)
    for block, rows, places in holders:
        values = block[name][rows]
        if name == "hitting_time":
            values = values[:, [targets_of(block).index(each) for each in targets_of(axes)]]
        elif len(shape) > 1 and not np.array_equal(block["t"], axes["t"]):
            nearest = np.searchsorted(block["t"], axes["t"]).clip(max=len(block["t"]) - 1)
            values = values[:, nearest]
            values[:, block["t"][nearest] != axes["t"]] = np.nan
        column[(places, *map(slice, values.shape[1:]))] = values
    return column


def concatenate(blocks: Sequence[Block], axes: Block) -> Block:
    counts = [len(block["id"]) for block in blocks]
    starts = np.cumsum(counts) - counts
    pieces = [
        (b, np.arange(n), s + np.arange(n)) for b, n, s in zip(blocks, counts, starts, strict=True)
    ]
    return join(pieces, axes, template(blocks))
