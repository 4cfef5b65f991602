"""A sweep from start to end: plan, resume, compute, commit, merge."""

import logging
import os
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fastpg.engine.task import Columns
from fastpg.errors import InputError, StoreError
from fastpg.problems.limits import require_memory
from fastpg.results import Results
from fastpg.store import merge
from fastpg.store.blocks import Block, coordinates, size_of
from fastpg.store.catalogue import Catalogue, Changed, Source, list_sources, retrying
from fastpg.store.parts import PartWriter
from fastpg.sweep import workers
from fastpg.sweep.batching import Batcher, Order
from fastpg.sweep.plan import make_plan
from fastpg.sweep.progress import reporting
from fastpg.sweep.resume import reconcile
from fastpg.sweep.signals import GRACE_SECONDS, Signals
from fastpg.sweep.spec import Spec

BASE_BYTES = 150e6
PLAN_BYTES_PER_RUN = 400
log = logging.getLogger("fastpg")


def commit_seconds() -> float:
    text = os.environ.get("FASTPG_COMMIT_SECONDS", "5")
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InputError(f"FASTPG_COMMIT_SECONDS = {text!r} must be a positive number")


@dataclass(frozen=True)
class Options:
    output: Path | None = None
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    recompute: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None and (not isinstance(self.jobs, int | np.integer) or self.jobs < 1):
            raise InputError(f"jobs = {self.jobs!r} must be a whole number, at least 1")
        if self.output and (self.output.is_dir() or not self.output.name):
            raise InputError(f"the output {self.output} is a folder; name a file")


class Sweep:
    """A checked plan, matched against what is stored. Making one writes nothing."""

    def __init__(self, spec: Spec, options: Options) -> None:
        self.options, self.plan = options, make_plan(spec)
        self.jobs = int(options.jobs or workers.allowed_cores())
        self.interval = commit_seconds()
        self.signals = Signals()
        self._pending: dict[Order, Block] = {}
        self._match()
        require_memory(self.peak_bytes(), f"these {len(self.manifest):,} runs")

    def _match(self) -> None:
        output = self.options.output
        stored = Catalogue(retrying(lambda: list_sources(output)) if output else [])
        self.match = reconcile(self.plan.manifest, stored, output or Path(), self.options.recompute)
        self.manifest, self.batcher = self.match.manifest, Batcher(self.plan, self.match)
        self.orders = self.batcher.orders(self.options.shard)

    def peak_bytes(self) -> float:
        """An estimate: the plan, the tasks in flight, and what must be held of the result."""
        tasks = sorted(
            len(order.runs) * 2 * self.batcher.run_bytes(order.blueprint)
            + order.blueprint.shape.memory
            for order in self.orders
        )
        held = self.batcher.result_bytes() * 2
        if self.options.output:
            gaps = (
                2 * 8 * len(self.manifest) * len(self.manifest.times)
            )  # the closing table reads these
            held = min(held, 3 * workers.ROUND_BYTES + gaps * (not self.options.shard))
        return (
            BASE_BYTES + PLAN_BYTES_PER_RUN * len(self.manifest) + sum(tasks[-self.jobs :]) + held
        )

    def describe(self) -> str:
        counts, shard = self.match.counts(), self.options.shard
        text = (
            f"{len(self.manifest):,} runs: {counts['finished']:,} kept, "
            f"{counts['running']:,} continued, {counts['missing']:,} new"
        )
        if dropped := len(np.unique(self.match.catalogue.index["id"][self.match.unclaimed()])):
            text += f"; {dropped:,} stored runs will be discarded"
        if shard:
            text += f"; shard {shard[0]}/{shard[1]} has {sum(len(o.runs) for o in self.orders):,} to compute"
        return text

    def compile(self) -> None:
        """Before any work starts, so that a mistake in a rule costs nothing."""
        for blueprint in dict.fromkeys(order.blueprint for order in self.orders):
            blueprint.kernel  # noqa: B018
            if blueprint.shape.states > 24:
                import_module("scipy.linalg")  # its BLAS must be loaded before it can be limited

    def run(self) -> Results | None:
        """The results; None for a shard, whose work waits for `merge`."""
        output = self.options.output
        with self.signals.caught() if output else nullcontext():
            self.compile()
            if output is None:
                self._compute(None)
                stored = Catalogue([Source(block) for block in self._pending.values()])
                return Results(merge.in_memory(stored.match(self.manifest)))
            for attempts_left in range(5, -1, -1):
                try:
                    return self._run_stored(output)
                except (
                    Changed,
                    merge.Incomplete,
                ):  # a part was damaged, or another process moved it
                    if not attempts_left:
                        raise StoreError(
                            f"the files of {output} keep changing; try again"
                        ) from None
                    self._match()
        return None

    def _run_stored(self, output: Path) -> Results | None:
        shard = self.options.shard
        writer = None
        if self.orders or not self._is_merged():
            writer = PartWriter(output, self.manifest, shard[0] if shard else 0)
        try:
            self._compute(writer)
            if shard:
                self._commit(writer)
                return None
            merge.merge(output, self.manifest, list(self._pending.values()))
            self._pending.clear()
        except BaseException:
            with suppress(StoreError):
                self._commit(writer)
            raise
        return Results.open(output)

    def _is_merged(self) -> bool:
        return any(source.digest == self.manifest.digest for source in self.match.catalogue.sources)

    def _compute(self, writer: PartWriter | None) -> None:
        if not self.orders:
            return
        remote = self.options.scheduler is not None
        rounds = workers.Rounds(self.orders, self.batcher.task, self.jobs, remote)
        count = sum(len(order.runs) for order in self.orders)
        due = time.monotonic() + self.interval
        with (
            threadpool_limits(1),
            workers.pool(min(self.jobs, len(self.orders)), self.options.scheduler) as parallel,
            reporting(rounds.progress, count) if self.options.progress else nullcontext(),
        ):
            try:
                while rounds.queue:
                    with self.signals.deferred(GRACE_SECONDS):
                        halted = lambda: bool(self.signals.received)  # noqa: E731
                        for job, columns in rounds.round(parallel, due - time.monotonic(), halted):
                            self._pending[job.order] = self._block(job.order, columns)
                    self.signals.check()
                    full = (
                        writer and sum(map(size_of, self._pending.values())) > workers.ROUND_BYTES
                    )
                    if (full or time.monotonic() > due) and (rounds.queue or full):
                        began = time.monotonic()
                        self._commit(writer)
                        self.signals.check()
                        due = time.monotonic() + max(self.interval, 10 * (time.monotonic() - began))
            finally:
                rounds.stopping = True

    def _block(self, order: Order, columns: Columns) -> Block:
        keys = {name: self.manifest.runs[name][order.runs] for name in ("id", "steps", "recorded")}
        times = self.manifest.times[self.manifest.times <= order.steps]
        return columns | keys | coordinates(times, self.manifest.targets)

    def _commit(self, writer: PartWriter | None) -> None:
        if writer:
            with self.signals.deferred():
                writer.commit(list(self._pending.values()))
                self._pending.clear()
