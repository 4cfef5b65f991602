"""Streaming results into immutable parts."""

import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from fastpg.store import blocks, files
from fastpg.store.blocks import Block
from fastpg.store.catalogue import Catalogue, Changed, Source, list_parts, parts_folder, retrying
from fastpg.store.manifest import Manifest

MANIFEST = "manifest.h5"
MOST_SMALL_PARTS = 16
SMALL_BYTES = 2**22


class PartWriter:
    """Commits blocks for one shard, and keeps that shard's files few: clusters limit them."""

    def __init__(self, output: Path, manifest: Manifest, shard: int) -> None:
        self.folder, self.manifest, self.prefix = parts_folder(output), manifest, f"{shard}-"
        retrying(lambda: manifest.save(self.folder / MANIFEST))
        self.open_parts = [
            part
            for part in retrying(lambda: list_parts(output, self.prefix))
            if np.array_equal(part.times, manifest.times) and part.targets == manifest.targets
        ]

    def commit(self, pending: list[Block]) -> None:
        if not pending:
            return
        self._write(blocks.concatenate(pending, self.manifest.axes))
        try:
            self._compact()
        except (Changed, FileNotFoundError):  # another process has merged or compacted them
            self.open_parts = []

    def _write(self, block: Block) -> None:
        path = self.folder / f"part-{self.prefix}{uuid.uuid4().hex}.h5"

        def write() -> None:
            if not (self.folder / MANIFEST).exists():
                self.manifest.save(self.folder / MANIFEST)
            with files.writing(path, self.folder) as (file, _):
                files.put(file, block)

        retrying(write)
        with suppress(Changed):
            self.open_parts.append(Source(path))

    def _compact(self) -> None:
        """Delete the parts whose every row has a later checkpoint, and join small parts."""
        catalogue = Catalogue(self.open_parts)
        index = catalogue.index
        keys = [index[name] for name in ("recorded", "steps", "id")]
        # Between equal rows the name decides, so that two writers never delete each other's copy.
        names = np.argsort(np.argsort([str(part.path) for part in self.open_parts]))
        order = np.lexsort([names[index["source"]], index["reached"], *keys])
        is_last = np.append(np.any([np.diff(key[order]) != 0 for key in keys], axis=0), True)
        live = np.sort(order[is_last]) if len(order) else order
        paths = [part.path for part in self.open_parts if part.path]
        done = set(range(len(paths))) - set(index["source"][live].tolist())
        small = {k for k, path in enumerate(paths) if path.stat().st_size < SMALL_BYTES} - done
        unfinished = set(index["source"][index["reached"] < index["steps"]].tolist())
        if len(small) > MOST_SMALL_PARTS:
            rows = live[np.isin(index["source"][live], list(small))]
            self._write(catalogue.read(rows, self.manifest.axes))
            done |= small
        for k in done:
            paths[k].unlink(missing_ok=True)
        watched = (small | unfinished | {len(paths)}) - done
        self.open_parts = [part for k, part in enumerate(self.open_parts) if k in watched]
