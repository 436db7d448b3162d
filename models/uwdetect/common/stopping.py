"""Stopping on Ctrl-C or SIGTERM at a moment when no work is lost."""

import itertools
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Ctrl-C; systemd, Docker and job schedulers; a terminal or SSH connection that closes.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `timeout` and other launchers deliver one request twice, which must not count as insisting.
INSIST_AFTER_SECONDS = 1.0


class _Interrupted(BaseException):
    """Leaves an interruptible block."""


class StopRequest:
    """Within a `with` block, a stop signal only sets `requested`. The block's end then raises
    `KeyboardInterrupt` for Ctrl-C, or `SystemExit` with the shell's status for the others.

    A second Ctrl-C stops at once. A signal that the program ignores or handles itself is left so.
    """

    def __init__(self) -> None:
        self._signal: int | None = None
        self._received_at = 0.0
        self._interruptible = False
        self._replaced: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self._signal is not None

    def request(self) -> None:
        """Asks for a stop, as SIGTERM does."""
        self._signal = self._signal or signal.SIGTERM

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For waiting, and for work that can be done again: a signal abandons the block."""
        with suppress(_Interrupted):
            self._interruptible = True
            try:
                yield
            finally:
                self._interruptible = False

    def until_requested[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """A signal may cut short the wait for an item, but never the caller's work on one."""
        iterator = iter(items)
        while True:
            taken = []
            with self.interruptible():
                taken = [] if self.requested else list(itertools.islice(iterator, 1))
            if not taken:
                return
            yield taken[0]

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            for number in STOP_SIGNALS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._replaced[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)
        if self._signal is not None and error_type is None:
            is_ctrl_c = self._signal == signal.SIGINT
            raise KeyboardInterrupt if is_ctrl_c else SystemExit(128 + self._signal)

    def _receive(self, number: int, _: object) -> None:
        now = time.monotonic()
        if self._signal is None:
            self._signal, self._received_at = number, now
        elif number == signal.SIGINT and now - self._received_at > INSIST_AFTER_SECONDS:
            raise KeyboardInterrupt
        if self._interruptible:
            self._interruptible = False
            raise _Interrupted
