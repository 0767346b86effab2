"""Labels a source's images with trained models, a batch at a time."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from hrl_jax.console import progress, say
from hrl_jax.data.decoding import UnreadableImage
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import list_images
from hrl_jax.data.tables import parse_number
from hrl_jax.errors import UserError
from hrl_jax.files import Given, OneOrMore, as_names
from hrl_jax.pipeline.finished import FinishedRun, check_not_part_of_a_run
from hrl_jax.pipeline.predictions import write_predictions
from hrl_jax.pipeline.submission import submission_columns, submission_ids
from hrl_jax.report.text import frequencies

if TYPE_CHECKING:
    from hrl_jax.inference.classifier import Classifier

_OVERLAY_SIZE = 448


@dataclass
class Labelling:
    """Iterating it yields each readable image's id and probabilities, as they are computed."""

    classifier: "Classifier"
    ids: np.ndarray
    files: np.ndarray
    gradcam: Path | None = None
    unreadable: list[UnreadableImage] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[str, Float[np.ndarray, " classes"]]]:
        self.unreadable.clear()
        for index, row in self.classifier.stream(self.files, self.unreadable.append):
            if self.gradcam:
                self._draw(index, row, self.gradcam)
            yield str(self.ids[index]), row

    def _draw(self, index: int, row: np.ndarray, folder: Path) -> None:
        [pair] = self.classifier.overlays([self.files[index]], row.argmax()[None], _OVERLAY_SIZE)
        # An id may hold slashes and dots, and must not lead out of the folder.
        name = re.sub(r"[^\w\-. ]|^\.", lambda match: f"%{ord(match[0]):02X}", self.ids[index])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.hstack(pair)).save(folder / f"{name}.gradcam.jpg", quality=90)

    def check(self) -> None:
        """Names the images that were passed over."""
        if self.unreadable:
            listed = "".join(f"  {error}\n" for error in self.unreadable)
            raise UserError(
                f"{len(self.unreadable):,} of {len(self.ids):,} images cannot be read, and have "
                f"no prediction:\n{listed}Replace or remove these files."
            )


def start_labelling(
    model: OneOrMore,
    data: Given,
    *,
    gradcam: Given | None = None,
    image_column: str = "",
    image_folder: str = "",
    **loading: Any,
) -> Labelling:
    """`loading` goes to `hrl_jax.load`."""
    runs = as_names(model)
    options = ReadOptions(image_column=image_column, image_folder=image_folder)
    # Listing comes before JAX's import, which then reuses the memory that the listing has freed.
    ids, files = list_images(data, options)
    if all(isinstance(file, Path) for file in files):
        files = files.astype(np.dtypes.StringDType())  # A tenth of the memory.
    for run in filter(None, (FinishedRun.holding(Path(run).expanduser()) for run in runs)):
        rows = run.find(ids)
        if seen := int((run.roles[rows[rows >= 0]] == "train").sum()):
            say(
                f"Note: going by their names, {run.folder.name} trained on {seen:,} of these "
                f"images. `hrl evaluate --run={run.folder}` leaves them out."
            )
    from hrl_jax.inference.classifier import load

    classifier = load(*runs, **loading)
    say(
        f"The probabilities assume {frequencies(classifier.classes, classifier.class_frequencies)}."
    )
    return Labelling(classifier, ids, files, Path(gradcam).expanduser() if gradcam else None)


def predict(
    model: OneOrMore, data: Given, out: Given, *, submission: str = "", **options: Any
) -> Path:
    """Writes a predictions file for a source's images. `options` are `start_labelling`'s.

    Unreadable images raise a `UserError` once all the others are written.
    """
    path = Path(out).expanduser()
    _check_replaceable(path)
    labelling = start_labelling(model, data, **options)
    header = labelling.classifier.classes
    picks = np.eye(len(header))
    if submission:
        header, picks = submission_columns(submission, header)
        labelling.ids = submission_ids(labelling.ids)

    def rows() -> Iterator[tuple[str, np.ndarray]]:
        count = 0
        with progress("Predicting", len(labelling.ids)) as advance:
            for count, (name, row) in enumerate(labelling, 1):  # noqa: B007
                yield name, row @ picks
                advance(1)
        if not count:
            labelling.check()  # Before an earlier file is replaced by an empty one.

    write_predictions(path, header, rows())
    say(f"Wrote {len(labelling.ids) - len(labelling.unreadable):,} predictions to {path}.")
    labelling.check()
    return path


def _check_replaceable(path: Path) -> None:
    """Earlier predictions may be replaced. A label table, whose header may be the same, may not."""
    if path.is_dir() or path.suffix.lower() not in (".csv", ".txt", ""):
        raise UserError(f"--out names a CSV file to write, such as predictions.csv, unlike {path}.")
    check_not_part_of_a_run(path)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not path.is_file():
        raise UserError(f"--out must be an ordinary file, unlike {path}.")
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header, *rows = islice(csv.reader(line[:100_000] for line in file), 20)
    values = [parse_number(cell) for row in rows for cell in row[1:]]
    are_shares = all(value is not None and 0 <= value <= 1 for value in values)
    if header[:1] != ["image"] or not are_shares or set(values) <= {0, 1}:
        raise UserError(f"{path} exists, and is no earlier predictions file. Choose another --out.")
