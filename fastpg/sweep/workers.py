"""Running tasks on joblib, in bounded rounds, so that only the parent ever writes."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import joblib

from fastpg.engine.task import Columns, Task
from fastpg.errors import InputError
from fastpg.store.blocks import size_of
from fastpg.sweep.batching import Order

ROUND_BYTES = 2**26
log = logging.getLogger("fastpg")


def allowed_cores() -> int:
    """joblib follows affinity and control groups, but not Slurm's allocation."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    cores = joblib.cpu_count()
    return max(1, min(cores, int(granted))) if granted.isdigit() else cores


@dataclass(eq=False)
class Job:
    order: Order
    task: Task | None = None
    reached: int = 0

    @property
    def remaining(self) -> float:
        return self.order.step_cost * (self.order.steps - self.reached)


def _advance_remotely(key: int, task: Task, seconds: float) -> tuple[int, Columns]:
    """The clock starts after the first slice, since packing may take longer than a round."""
    deadline: list[float] = []

    def stop(reached: int) -> bool:
        deadline[:] = deadline or [time.monotonic() + seconds]
        return time.monotonic() > deadline[0]

    return key, replace(task).advance(stop)


@contextmanager
def pool(jobs: int, scheduler: str | None) -> Iterator[Any]:
    options = {"return_as": "generator_unordered", "batch_size": 1, "pre_dispatch": "n_jobs"}
    if scheduler is None:
        with joblib.Parallel(jobs, backend="threading", **options) as parallel:
            yield parallel
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install ".[dask]" in the checkout') from None
    try:
        client = Client(scheduler, timeout=15)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=0):
        if not client.nthreads():
            log.info("waiting for a Dask worker")
            client.wait_for_workers(1)
        yield lambda calls: joblib.Parallel(max(2, sum(client.nthreads().values())), **options)(
            calls
        )


class Rounds:
    """The queue of jobs. An unfinished job joins the next round."""

    def __init__(
        self, orders: list[Order], build: Callable[[Order], Task], jobs: int, remote: bool
    ) -> None:
        self.jobs = [Job(order, reached=order.reached) for order in orders]
        self.queue = deque(sorted(range(len(orders)), key=lambda k: -orders[k].cost))
        self.build, self.workers, self.remote = build, jobs, remote
        self.total = sum(order.cost for order in orders)
        self.stopping = False

    def progress(self) -> tuple[float, int]:
        share = 1 - sum(job.remaining for job in self.jobs) / self.total
        return share, sum(len(job.order.runs) for job in self.jobs if not job.remaining)

    def round(
        self, parallel: Any, seconds: float, halted: Callable[[], bool]
    ) -> Iterator[tuple[Job, Columns]]:
        """Work for about this long, and yield each job that advanced with its columns."""
        if len(self.queue) <= 3 * self.workers and not self.remote:
            # Near the end, short rounds with the longest job first make all workers finish together.
            self.queue = deque(sorted(self.queue, key=lambda k: -self.jobs[k].remaining))
            seconds = min(seconds, 0.5) if len(self.queue) > self.workers > 1 else seconds
        deadline, gathered, first = time.monotonic() + seconds, 0, self.queue[0]

        def over() -> bool:
            return (
                self.stopping or halted() or time.monotonic() > deadline or gathered > ROUND_BYTES
            )

        def advance(key: int, job: Job, task: Task) -> tuple[int, Columns | None]:
            def stop(reached: int) -> bool:
                job.reached = reached
                return over()

            # joblib takes calls ahead of time, so this one may have outlived its round.
            return key, None if over() and key != first else task.advance(stop)

        def calls() -> Iterator[Any]:
            while self.queue and (self.queue[0] == first or not over()):
                job = self.jobs[key := self.queue.popleft()]
                job.task = job.task or self.build(job.order)
                if self.remote:
                    yield joblib.delayed(_advance_remotely)(
                        key, job.task, deadline - time.monotonic()
                    )
                else:
                    yield joblib.delayed(advance)(key, job, job.task)

        unfinished = []
        for key, columns in parallel(calls()):
            job = self.jobs[key]
            if columns is not None:
                assert job.task
                gathered += size_of(columns)
                job.task.earlier, job.reached = columns, int(columns["reached"][0])
                yield job, columns
            if job.remaining:
                unfinished.append(key)
            else:
                job.task = None
        self.queue.extendleft(sorted(unfinished, key=lambda k: self.jobs[k].reached))
