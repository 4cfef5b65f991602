"""Telling the user how far a sweep is: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_SECONDS = 30.0
Measure = Callable[[], tuple[float, int]]
"""The share of the work that is done, and the number of finished runs."""


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def reporting(measure: Measure, runs: int) -> Iterator[None]:
    began = time.monotonic()

    def describe() -> str:
        share, finished = measure()
        left = (time.monotonic() - began) * (1 - share) / share if share else None
        remaining = "" if left is None else f", {timedelta(seconds=round(left))} left"
        return f"{share:.0%} of the work, {finished:,} of {runs:,} runs finished{remaining}"

    if not sys.stderr.isatty():
        with _every(LOG_SECONDS, lambda: print(describe(), file=sys.stderr, flush=True)):
            yield
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns, console = (BarColumn(20), "{task.description}"), Console(stderr=True)
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(describe(), total=1.0)

        def draw() -> None:
            bar.update(task, completed=measure()[0], description=describe(), refresh=True)

        with _every(0.25, draw):
            yield
