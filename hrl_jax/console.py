"""Messages and progress, on stderr so that stdout holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_UPDATES = 0.05
_SECONDS_BETWEEN_LOG_LINES = 30

# Markup is off because messages quote users' file and class names.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    stderr.print(text)


@contextmanager
def progress(
    task: str, total: int, unit: str = "images", done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`. Shows rate and time left: a bar on a terminal, lines in a log."""
    started = drawn = logged = time.monotonic()
    done_before = done
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
    )
    row = bar.add_task(task, total=total, completed=done, status="")

    def advance(count: int) -> None:
        nonlocal done, drawn, logged
        done += count
        now = time.monotonic()
        if now - drawn < _SECONDS_BETWEEN_UPDATES:
            return
        drawn = now
        rate = (done - done_before) / max(now - started, 1e-9)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        status = f"{done:,}/{total:,} {unit}, {rate:,.0f}/s, {left} left"
        bar.update(row, completed=done, status=status)
        if bar.disable and now - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = now
            say(f"{task}: {status}")

    with bar:
        yield advance
