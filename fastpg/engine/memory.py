"""The memory of some batches: one row per run goes in and out, and the kernel sees lanes."""

from collections.abc import Mapping
from math import prod

import numpy as np

from fastpg.engine.program import ALIGNMENT, GIVEN, TRIAL, Program, shape_of


def aligned_zeros(*shape: int) -> np.ndarray:
    buffer = np.zeros(prod(shape) + ALIGNMENT)
    start = -(buffer.ctypes.data // 8) % ALIGNMENT
    return buffer[start : start + prod(shape)].reshape(shape)


class Memory:
    def __init__(self, program: Program, sizes: Mapping[str, int], runs: int, trial: bool) -> None:
        self.program, self.sizes, self.runs = program, sizes, runs
        self.batches = -(-runs // program.width)
        # Spare lanes repeat the last run, so they never take a path that it would not.
        lanes = np.arange(self.batches * program.width)
        self._source = slice(None) if len(lanes) == runs else np.minimum(lanes, runs - 1)
        self._offsets, own, given = program.place(sizes)
        self._given_start = own * (1 + trial)
        self._block = aligned_zeros(self.batches, self._given_start + given)
        self._own_starts = (0, own) if trial else (0,)
        self._kept: dict[str, np.ndarray] = {}
        self.addresses = _row_addresses(self._block)

        self._set_word(GIVEN, self.addresses + 8 * self._given_start)
        self._set_word(TRIAL, self.addresses + 8 * own)
        for name, size in sizes.items():
            if f"#{name}" in program.header:
                self._set_word(f"#{name}", size)
        for name in program.header.keys() & self._offsets.keys():
            for start in self._own_starts:
                self._words(start, name)[:] = self.addresses + 8 * self._start(name, start)

    def _words(self, own_start: int, name: str) -> np.ndarray:
        return self._block.view(np.int64)[:, own_start + self.program.header[name]]

    def _set_word(self, name: str, value: np.ndarray | int) -> None:
        for start in self._own_starts:
            self._words(start, name)[:] = value

    def _start(self, name: str, own_start: int = 0) -> int:
        is_given = self.program.fields[name].role == "given"
        return (self._given_start if is_given else own_start) + self._offsets[name]

    def length(self, name: str) -> int:
        return prod(shape_of(self.program.fields[name], self.sizes))

    def _lanes(self, name: str) -> np.ndarray:
        """A view (batch, lane, entry) of a field."""
        start, width = self._start(name), self.program.width
        flat = self._block[:, start : start + self.length(name) * width]
        return flat.reshape(self.batches, -1, width).transpose(0, 2, 1)

    def __setitem__(self, name: str, rows: np.ndarray) -> None:
        """Fill a field from one row per run, or from one row for all."""
        lanes, rows = self._lanes(name), rows.reshape(len(rows), self.length(name))
        lanes[:] = rows if len(rows) == 1 else rows[self._source].reshape(lanes.shape)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._lanes(name).copy().reshape(-1, self.length(name))[: self.runs]

    def share(self, name: str, array: np.ndarray, per_batch: bool = False) -> None:
        """Point a shared field at an array, or at each batch's own row of it."""
        kind = self.program.fields[name].kind
        self._kept[name] = array = np.ascontiguousarray(
            array, "float64" if kind == "lanes" else kind
        )
        self._set_word(name, _row_addresses(array) if per_batch else array.ctypes.data)


def _row_addresses(array: np.ndarray) -> np.ndarray:
    return array.ctypes.data + array[0].nbytes * np.arange(len(array))
