"""Turning SIGTERM, SIGINT and SIGUSR1 into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOPPING = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)
]
GRACE_SECONDS = 3.0


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


class Signals:
    """A signal raises Interrupted at once, unless it is `deferred` to let work be saved."""

    def __init__(self) -> None:
        self.received = 0
        self._grace: float | None = 0.0
        self._timer: threading.Timer | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle) for number in STOPPING if is_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        self.received = self.received or number
        if self._grace is None:
            return
        if not self._grace:
            raise Interrupted(self.received)
        if not self._timer:  # workers get this long to come back; then the signal comes again
            self._timer = threading.Timer(self._grace, self._insist, [number])
            self._timer.daemon = True
            self._timer.start()

    def _insist(self, number: int) -> None:
        if self._grace:
            self._grace = 0.0
            signal.raise_signal(number)

    @contextmanager
    def deferred(self, grace: float | None = None) -> Iterator[None]:
        """Hold signals until the block ends, or for at most `grace` seconds."""
        before, self._grace = self._grace, grace
        try:
            yield
        finally:
            self._grace = before
            if self._timer:
                self._timer.cancel()

    def check(self) -> None:
        if self.received:
            raise Interrupted(self.received)
