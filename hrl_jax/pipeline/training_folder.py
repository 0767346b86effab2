"""Where one training keeps its history and checkpoints. Folds and members each have their own."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np

from hrl_jax import devices
from hrl_jax.data.tables import parse_number, read_table, write_table

_HISTORY_COLUMNS = ("epoch", "images", "seconds", "train_loss")


@dataclass(frozen=True)
class TrainingFolder:
    """Every host reads it, and only the first writes."""

    run: Path
    labels: Mapping[str, str]  # By image id.
    profiles: bool = False
    name: str = ""  # Such as "fold0/member1". A run with one training keeps it at its top.

    def part(self, name: str) -> Self:
        return replace(self, name=str(Path(self.name, name)))

    @property
    def path(self) -> Path:
        return self.run / "parts" / self.name if self.name else self.run

    @property
    def checkpoints(self) -> Path:
        return self.run / "checkpoints" / self.name

    @property
    def profile(self) -> Path | None:
        return self.path / "profile" if self.profiles else None

    def keep_confusing(self, ids: np.ndarray, losses: np.ndarray) -> list[str]:
        """The first list written stands: other hardware may round to a slightly different one."""
        path = self.path / "confusing.csv"
        if len(ids) and path.exists():
            return read_table(path).column("image")
        if devices.is_first_host():
            self._write_confusing(dict(zip(ids.tolist(), losses.tolist(), strict=True)))
        return ids.tolist()

    @contextmanager
    def history(self) -> Iterator[Callable[[list[dict[str, Any]]], None]]:
        """Yields a function that writes all rows so far, to history.csv and for TensorBoard."""
        if not devices.is_first_host():
            yield lambda rows: None
            return
        from tensorboardX import SummaryWriter

        logged = 0

        def record(rows: list[dict[str, Any]]) -> None:
            nonlocal logged
            self._write_history(rows)
            for row in rows[logged:]:
                for name, value in row.items():
                    if name != "epoch" and value is not None:
                        board.add_scalar(name, value, row["epoch"])
            logged = len(rows)
            board.flush()

        # A resumed run writes every epoch again, and TensorBoard drops the earlier copies.
        folder = self.run.resolve() / "tensorboard" / self.name
        with closing(SummaryWriter(str(folder), purge_step=1)) as board:
            yield record

    def sum_up_parts(self) -> None:
        """Writes the whole run's history, and each image that any part found confusing."""
        epochs: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(self.run.glob("parts/**/history.csv")):
            table = read_table(path, ["epoch"])
            for name in table.header[1:]:
                for epoch, value in enumerate(map(parse_number, table.column(name)), 1):
                    epochs[epoch][name] += [] if value is None else [value]
        if epochs:
            self._write_history([{"epoch": e, **_joined(row)} for e, row in sorted(epochs.items())])
        losses: dict[str, float] = {}
        for table in map(read_table, self.run.glob("parts/**/confusing.csv")):
            for image, loss in zip(table.column("image"), table.numbers("loss"), strict=True):
                losses[image] = max(loss, losses.get(image, 0))
        if losses:
            self._write_confusing(dict(sorted(losses.items(), key=lambda x: (-x[1], x[0]))))

    def _write_history(self, rows: list[dict[str, Any]]) -> None:
        header = list(rows[0] if rows else _HISTORY_COLUMNS)
        write_table(self.path / "history.csv", header, ([r[k] for k in header] for r in rows))

    def _write_confusing(self, losses: Mapping[str, float]) -> None:
        rows = ((image, self.labels[image], loss) for image, loss in losses.items())
        write_table(self.path / "confusing.csv", ["image", "label", "loss"], rows)


def _joined(columns: Mapping[str, list[float]]) -> dict[str, Any]:
    """Work adds up. Losses and scores are the mean of the parts that reached the epoch."""
    means = {name: fmean(values) if values else None for name, values in columns.items()}
    work = {"images": round(sum(columns["images"])), "seconds": round(sum(columns["seconds"]), 3)}
    return means | work
