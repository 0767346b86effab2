"""Where training stands, and its Orbax checkpoints."""

import errno
import os
import shutil
import sys
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from hrl_jax.errors import UserError


@dataclass
class Position:
    """With the arrays, all that a resumed run needs to go on as an unbroken one would."""

    history: list[dict[str, Any]] = field(default_factory=list)  # A row for each finished epoch.
    best_epoch: int = 0
    # The unfinished epoch's steps, and its sums so far.
    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0


class Checkpoints:
    """Keeps the latest one. A save runs in the background, and replaces it only once whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        context = ocp.Context()
        context.array.saving.use_compression = False  # Weights hardly shrink, and it takes a core.
        self._checkpointer = ocp.training.Checkpointer(
            folder.resolve(),
            context=context,
            # By default Orbax silently skips a save while the one before is being written.
            save_decision_policy=ocp.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=ocp.training.preservation_policies.LatestN(1),
            cleanup_tmp_directories=True,
        )
        latest = self._checkpointer.latest
        self._count = latest.step if latest else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._checkpointer.close()
        except ValueError as failure:
            self._name_a_full_disk(failure)
            raise
        self._name_a_full_disk(error)

    def _name_a_full_disk(self, error: BaseException | None) -> None:
        """TensorStore gives it the status that XLA gives to a lack of memory."""
        if isinstance(error, ValueError) and "RESOURCE_EXHAUSTED: Error writing" in str(error):
            raise self._disk_full() from None

    def _disk_full(self) -> OSError:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder))

    def save(self, arrays: Any, position: Position) -> None:
        self._count += 1
        # Copies on the host: the next step takes the device's memory over. They also make a
        # checkpoint independent of the devices that wrote it.
        copies = jax.tree.map(np.array, jax.device_get(arrays))
        # A write that fails in the background logs pages of tracebacks.
        if shutil.disk_usage(self._folder).free < sum(x.nbytes for x in jax.tree.leaves(copies)):
            raise self._disk_full()
        facts = asdict(position) | {"checksum": _checksum(copies)}
        self._checkpointer.save_async(self._count, copies, custom_metadata=facts)

    def restore[T](self, start: T) -> tuple[T, Position]:
        """The latest arrays and position, or `start` and the beginning."""
        if not self._count:
            return start, Position()
        report = sys.unraisablehook
        # After one read fails, each that is still under way complains about Orbax's event loop.
        sys.unraisablehook = lambda e: "loop is closed" in str(e.exc_value) or report(e)
        try:
            saved: Any = self._checkpointer.metadata(self._count).custom_metadata
            arrays: Any = self._checkpointer.load(self._count, start)
            if saved.pop("checksum", None) not in (None, _checksum(arrays)):
                raise ValueError
            position = Position(**saved)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                f"the checkpoint in {self._folder} is damaged or cannot be read. "
                "Restore that folder from a backup, or delete it to train from the start."
            ) from None
        sys.unraisablehook = report
        return arrays, position


def _checksum(arrays: Any) -> int:
    """Orbax keeps none of the arrays' bytes."""
    checksum = 0
    for array in jax.tree.leaves(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
