"""What is stored for an output, and which stored row serves each run of a manifest."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastpg.errors import InputError, StoreError
from fastpg.store import blocks, files
from fastpg.store.blocks import Block
from fastpg.store.manifest import Manifest

INDEX = ("id", "steps", "reached", "recorded", "diverged")
FROM_MANIFEST = (
    "run",
    "seed",
    "instance",
    "group",
    "status",
    "state_index",
    "theta_index",
    "state_id",
    "action",
)
log = logging.getLogger("fastpg")


class Changed(Exception):
    """Another process moved a file that was listed. List again."""


def parts_folder(output: Path) -> Path:
    return output.with_name(output.name + ".parts")


def _as_part(file: Any) -> Mapping[str, Any]:
    """A result file's columns, in the form that a part has them."""
    stored = files.Stored(file)
    if "status" not in stored:
        return stored
    spec_only = {*FROM_MANIFEST, *json.loads(file.attrs["parameters"])} - {
        "eta",
        "tau",
        "action_gap",
    }
    return {name: stored[name] for name in stored if name not in spec_only} | {
        "id": np.frombuffer(bytes.fromhex("".join(stored["id"][:])), ">u8").astype(np.uint64),
        "reached": stored["steps"],
        "diverged": (stored["status"][:] == "diverged").astype(np.int64),
    }


class Source:
    """A part, a result file or a block in memory. Only its index stays loaded."""

    def __init__(self, place: Path | Block) -> None:
        self.path = place if isinstance(place, Path) else None
        self._block = None if isinstance(place, Path) else place
        self._held: Mapping[str, Any] | None = None
        self.digest = None
        with self.opened() as columns:
            self.index = {name: columns[name][:] for name in INDEX}
            self.times, self.targets = columns["t"][:], blocks.targets_of(columns)
            self.shapes = blocks.template([columns])
            self.sizes = {name: columns[f"{name}_size"][:] for name in blocks.RAGGED}

    @contextmanager
    def opened(self) -> Iterator[Mapping[str, Any]]:
        if known := self._block or self._held:
            yield known
            return
        assert self.path
        try:
            file = files.open_file(self.path)
        except FileNotFoundError:
            raise Changed from None
        if "digest" in file.attrs:  # a result: holding it open outlasts its replacement
            self._held, self.digest = _as_part(file), file.attrs["digest"]
            yield self._held
        else:
            with file:
                yield _as_part(file)

    def take(self, rows: np.ndarray) -> Block:
        try:
            with self.opened() as columns:
                return blocks.take(columns, rows, self.shapes)
        except OSError as error:
            if self.digest or error.errno or not self.path:
                raise StoreError(f"cannot read {self.path}: {error}") from None
            log.warning("%s is damaged; its runs will be computed again", self.path)
            self.path.replace(self.path.with_suffix(".damaged"))
            raise Changed from None


def list_parts(output: Path, prefix: str = "") -> list[Source]:
    sources = []
    for path in sorted(parts_folder(output).glob(f"part-{prefix}*.h5")):
        try:
            sources.append(Source(path))
        except (OSError, KeyError, RuntimeError):
            log.warning("%s is damaged; its runs will be computed again", path)
    return sources


def list_sources(output: Path) -> list[Source]:
    """The parts and then the result: a merge publishes the result before it deletes any part."""
    sources = list_parts(output)
    if output.exists():
        try:
            sources.insert(0, Source(output))
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{output} exists and cannot be read as a fastpg result ({error}); "
                "move it, or choose another output"
            ) from None
    return sources


def retrying(action: Any) -> Any:
    """`action()`, again whenever another process changed the files under it."""
    for _ in range(50):
        try:
            return action()
        except (Changed, FileNotFoundError):
            continue
    raise StoreError("the stored files keep changing or vanishing; try again")


class Catalogue:
    """All stored rows. `index` has the INDEX columns, and each row's `source` and `row` there."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = list(sources)
        counts = [len(source.index["id"]) for source in sources]
        self.index = {
            name: np.concatenate([np.zeros(0, kind), *(source.index[name] for source in sources)])
            for name, kind in zip(INDEX, (np.uint64, *[np.int64] * 4), strict=True)
        }
        self.index["source"] = np.repeat(np.arange(len(counts)), counts)
        self.index["row"] = np.concatenate([np.arange(count) for count in [0, *counts]])

    def __len__(self) -> int:
        return len(self.index["id"])

    def lacks_times(self, manifest: Manifest) -> np.ndarray:
        """For each row, whether it has passed a requested time without saving it."""
        never = np.iinfo(np.int64).max
        first = [np.setdiff1d(manifest.times, s.times).min(initial=never) for s in self.sources]
        return self.index["reached"] >= np.array(first, np.int64)[self.index["source"]]

    def lacks_targets(self, manifest: Manifest) -> np.ndarray:
        """Targets decide what is evaluated, and so what the state holds: they must be the same."""
        differs = [set(source.targets) != set(manifest.targets) for source in self.sources]
        return np.array(differs, bool)[self.index["source"]]

    def match(self, manifest: Manifest) -> "Match":
        """For each run, the stored row that has got furthest without passing its horizon."""
        index, runs = self.index, manifest.runs
        usable = np.flatnonzero(~self.lacks_times(manifest) & ~self.lacks_targets(manifest))
        # A checkpoint at another run's horizon lacks that run's last theta, so it sorts just after.
        progress = 2 * index["reached"] + (index["reached"] < index["steps"])
        keys = [
            np.concatenate([stored[usable], wanted])
            for stored, wanted in (
                (progress, 2 * runs["steps"]),
                (index["recorded"], runs["recorded"]),
                (index["id"], runs["id"]),
            )
        ]
        order = np.lexsort(keys)
        is_stored = order < len(usable)
        before = order[np.maximum.accumulate(np.where(is_stored, np.arange(len(order)), 0))]
        same = (before < len(usable)) & (keys[1][before] == keys[1][order])
        found = ~is_stored & same & (keys[2][before] == keys[2][order])
        rows = np.full(len(manifest), -1)
        rows[order[found] - len(usable)] = usable[before[found]]
        return Match(self, manifest, rows, np.append(index["reached"], 0)[rows])

    def read(self, rows: np.ndarray, axes: Block, shapes: Any = None) -> Block:
        """These rows, in this order, on the coordinates `axes`."""
        pieces, source = [], self.index["source"][rows]
        order = np.argsort(source, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(source[order])) + 1):
            own, inverse = np.unique(self.index["row"][rows[places]], return_inverse=True)
            pieces.append((self.sources[source[places[0]]].take(own), inverse, places))
        return blocks.join(pieces, axes, shapes or self.shapes(rows))

    def shapes(self, rows: np.ndarray) -> dict[str, tuple[int, ...]]:
        """The columns that these rows have, as in `blocks.template`."""
        shapes: dict[str, Any] = {}
        for k in np.unique(self.index["source"][rows]):
            for name, shape in self.sources[k].shapes.items():
                shapes[name] = tuple(map(max, shapes.get(name, shape), shape))
        return dict(sorted(shapes.items()))

    def ragged_sizes(self, name: str, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([source.sizes[name] for source in self.sources])[rows]


@dataclass(frozen=True, eq=False)
class Match:
    catalogue: Catalogue
    manifest: Manifest
    rows: np.ndarray
    """Into the catalogue; -1 where nothing is stored."""
    reached: np.ndarray

    @property
    def finished(self) -> np.ndarray:
        return self.reached == self.manifest.runs["steps"]

    def counts(self) -> dict[str, int]:
        diverged = np.append(self.catalogue.index["diverged"], 0)[self.rows] > 0
        return {
            "finished": int(self.finished.sum()),
            "running": int(((self.reached > 0) & ~self.finished).sum()),
            "missing": int((self.reached == 0).sum()),
            "diverged": int((diverged & self.finished).sum()),
        }

    def unclaimed(self) -> np.ndarray:
        """The stored rows whose work no run of the manifest contains or continues."""
        index, ids = self.catalogue.index, self.manifest.runs["id"]
        order = np.lexsort((self.reached, ids))
        last = order[(np.searchsorted(ids[order], index["id"], "right") - 1).clip(min=0)]
        return np.flatnonzero((ids[last] != index["id"]) | (self.reached[last] < index["reached"]))
