"""Turning SIGTERM, SIGINT and SIGUSR1 into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastpg.store.files import STOPPING


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


class Signals:
    """A signal raises Interrupted at once, unless it is `deferred` to let work be saved.

    Only the first one does, so an impatient second cannot spoil the last commit.
    """

    def __init__(self) -> None:
        self.received = 0
        self._grace: float | None = 0.0
        self._timer: threading.Timer | None = None
        self._overdue = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle) for number in STOPPING if is_main}
        try:
            yield
            self.check()
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        first, self.received = not self.received, self.received or number
        if (first and self._grace == 0) or (self._overdue and self._grace):
            raise Interrupted(self.received)
        if first and self._grace:
            self._timer = threading.Timer(self._grace, self._insist)
            self._timer.start()

    def _insist(self) -> None:
        self._overdue = True
        signal.raise_signal(self.received)

    @contextmanager
    def deferred(self, grace: float | None = None) -> Iterator[None]:
        """Hold a signal until `check` is called, or for at most `grace` seconds of this block."""
        before, self._grace = self._grace, grace
        try:
            yield
        finally:
            self._grace = before
            if self._timer:
                self._timer.cancel()

    def halted(self) -> bool:
        return bool(self.received)

    def check(self) -> None:
        if self.received:
            raise Interrupted(self.received)
