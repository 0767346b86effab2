"""Holds Ctrl-C and a scheduler's SIGTERM back until there is a good moment to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts(notice: str) -> Iterator[Callable[[], bool]]:
    """Yields whether one has come. It takes effect when the block ends, and a second at once."""
    received: list[int] = []
    may_handle = threading.current_thread() is threading.main_thread()
    earlier = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if may_handle and (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None)
    }

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        restore()
        received.append(number)
        os.write(2, f"\n{notice}\n".encode())  # The interrupted code may hold the console.

    for number in earlier:
        signal.signal(number, hold)
    try:
        yield lambda: bool(received)
    finally:
        restore()
        if received:
            signal.raise_signal(received[0])
