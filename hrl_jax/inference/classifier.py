"""A trained model as users call it: paths, Pillow images or arrays in, probabilities out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image

from hrl_jax import devices
from hrl_jax.data.classes import class_key, plain_key
from hrl_jax.data.decoding import UnreadableImage
from hrl_jax.data.listing import is_image
from hrl_jax.data.sources import list_images
from hrl_jax.data.taxonomy import Merger, at_level
from hrl_jax.data.taxonomy_sources import find_tree
from hrl_jax.errors import UserError, some, suggest
from hrl_jax.files import Given
from hrl_jax.inference.images import Batch, Picture, Pictures, decode_each, stacked
from hrl_jax.inference.model import Model, copies
from hrl_jax.scoring.calibration import shift_prior

Frequencies = Mapping[str, float] | Sequence[float] | np.ndarray
_Refuse = Callable[[UnreadableImage], None]


def _raise(error: UnreadableImage) -> None:
    raise error


def load(
    *runs: Given,
    test_time_augmentation: bool | None = None,
    class_frequencies: Frequencies | None = None,
    precision: str = "float32",
    level: int = 0,
    taxonomy: Given = "",
) -> "Classifier":
    """The model of a run, or of a `model/` folder. Several have their probabilities averaged.

    `test_time_augmentation` is by default what each model was scored with. `class_frequencies`,
    as shares or counts, adjusts the probabilities to the population that the images come from.
    `precision="auto"` is bfloat16 where that is faster. With a `level`, probabilities are summed up
    to it in the model's tree, or in that of `taxonomy`.
    """
    if not runs:
        raise UserError("name a trained model: a run's folder, or its model/ folder.")
    devices.prepare()
    devices.compute_dtype(precision)
    models = [Model.load(model_folder(run)) for run in runs]
    if test_time_augmentation is not None:
        models = [model.with_flips(test_time_augmentation) for model in models]
    classes, prior = models[0].classes, models[0].class_prior
    for run, model in zip(runs, models, strict=True):
        if sorted(map(class_key, model.classes)) != sorted(map(class_key, classes)):
            raise UserError(
                f"only models with the same classes can be averaged. {runs[0]} has "
                f"{some(classes, 10)}; {run} has {some(model.classes, 10)}."
            )
    merger = Merger.keeping(classes)
    if level:
        merger = at_level(find_tree(os.fspath(taxonomy), classes) or models[0].tree, level)
    elif taxonomy:
        raise UserError("--taxonomy needs --level as well. Level 1 is the top of the tree.")
    assumed = tuple((prior @ merger.matrix).tolist())
    wanted = assumed if class_frequencies is None else _shares(class_frequencies, merger.names)
    return Classifier(tuple(models), merger, wanted, precision)


def model_folder(run: Given) -> Path:
    path = Path(run).expanduser()
    for folder in (path / "model", path):
        if (folder / "model.json").is_file():
            return folder
    if (path / "config.json").is_file() and (path / "split.csv").is_file():
        raise UserError(f"{path} has not finished training. Repeat its `hrl train` to resume.")
    raise UserError(f"there is no model in {path}. Give a run's folder, or its model/ folder.")


@dataclass(frozen=True)
class Classifier:
    """Each method takes one image, a list of them, a stack in one array, or a folder.

    An image is a path, a Pillow image, or a uint8 RGB array of any size. A folder's images come
    in the order of their ids.
    """

    models: tuple[Model, ...]
    merger: Merger  # From the first model's classes to those that are predicted.
    class_frequencies: tuple[float, ...]  # Those that the probabilities assume.
    precision: str = "float32"

    @property
    def classes(self) -> tuple[str, ...]:
        """The order of the probabilities."""
        return self.merger.names

    def __repr__(self) -> str:
        return (
            f"Classifier({'; '.join(m.description for m in self.models)}: {some(self.classes, 10)})"
        )

    def predict(self, images: Picture | Iterable[Picture]) -> Float[np.ndarray, "images classes"]:
        """Calibrated probabilities, a row an image, also for a single one."""
        rows = [row for _, row in self.stream(_listed(images))]
        return np.reshape(rows, (-1, len(self.classes)))

    def embed(self, images: Picture | Iterable[Picture]) -> Float[np.ndarray, "images n"]:
        """The features that the classifier sees; of several networks, side by side."""

        def embeddings(model: Model, batches: Iterator[Batch], size: int) -> Iterator[np.ndarray]:
            return model.embeddings(batches, size, self.precision)

        return np.array([np.hstack(rows) for _, rows in self._map(embeddings, _listed(images))])

    def gradcam(
        self, images: Picture | Iterable[Picture], label: str | None = None, size: int = 448
    ) -> list[Image.Image]:
        """Grad-CAM overlays for the class `label`, by default each image's most probable one."""
        listed = _listed(images)
        if label is None:
            classes = self.predict(listed).argmax(axis=1)
        else:
            classes = np.full(len(listed), _column(label, self.classes))
        return [Image.fromarray(heated) for _, heated in self.overlays(listed, classes, size)]

    def overlays(
        self, images: Pictures, classes: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each image, and the same under the mean of the models' maps for its class."""
        if len(self.classes) < len(self.models[0].classes):
            # A node of the tree is shown by the most probable class under it.
            finest = np.array([row for _, row in self._finest(images, _raise)])
            classes = (finest + (self.merger.of_class == classes[:, None])).argmax(axis=1)
        else:
            classes = self.merger.of_class.argsort()[classes]
        each = (m.overlays(images, self._columns(m)[classes], size) for m in self._same_frame())
        for pairs in zip(*each, strict=True):
            yield pairs[0][0], np.mean([heated for _, heated in pairs], axis=0).astype(np.uint8)

    def stream(
        self, images: Pictures, unreadable: _Refuse = _raise
    ) -> Iterator[tuple[int, Float[np.ndarray, " classes"]]]:
        """Each readable image's index and probabilities, holding only a few batches at a time."""
        matrix = self.merger.matrix
        assumed = self.models[0].class_prior @ matrix
        for index, row in self._finest(images, unreadable):
            yield index, shift_prior(row[None] @ matrix, assumed, self.class_frequencies)[0]

    def _finest(self, images: Pictures, unreadable: _Refuse) -> Iterator[tuple[int, np.ndarray]]:
        """The models' mean, with the first one's classes and class frequencies."""

        def calibrated(model: Model, batches: Iterator[Batch], size: int) -> Iterator[np.ndarray]:
            columns = self._columns(model)
            assumed = np.array(model.class_prior)[columns]
            for probabilities in model.probabilities(batches, size, self.precision):
                if not np.isfinite(probabilities).all():
                    raise UserError("the model's outputs are not numbers: its weights are damaged.")
                yield shift_prior(probabilities[:, columns], assumed, self.models[0].class_prior)

        for index, rows in self._map(calibrated, images, unreadable):
            yield index, np.mean(rows, axis=0)

    def _map(
        self,
        function: Callable[[Model, Iterator[Batch], int], Iterator[np.ndarray]],
        images: Pictures,
        unreadable: _Refuse = _raise,
    ) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
        """Each readable image's index, and its row from each model. Images are decoded once."""
        views = list(dict.fromkeys(view for model in self.models for view in model.views))
        size = min(model.batch_size(len(images)) for model in self.models)
        indices: deque[int] = deque()

        def readable() -> Iterator[list]:
            for index, row in enumerate(decode_each(images, views)):
                if isinstance(row, UnreadableImage):
                    unreadable(row)
                else:
                    indices.append(index)
                    yield row

        batches = (stacked(rows, views) for rows in batched(readable(), size))
        pairs = zip(self.models, copies(batches, len(self.models)), strict=True)
        for outputs in zip(*(function(model, own, size) for model, own in pairs), strict=True):
            for rows in zip(*outputs, strict=True):
                yield indices.popleft(), rows

    def _columns(self, model: Model) -> np.ndarray:
        return np.array([_column(name, model.classes) for name in self.models[0].classes])

    def _same_frame(self) -> list[Model]:
        """Maps can be averaged only where the models see the same part of the image."""
        return [model for model in self.models if model.views[0][1] == self.models[0].views[0][1]]


def _listed(images: Picture | Iterable[Picture]) -> Pictures:
    if isinstance(images, str | os.PathLike):
        is_one = is_image(os.fspath(images)) and not Path(images).is_dir()
        return [images] if is_one else list_images(images)[1]
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "__array__"):
        array = np.asarray(images)
        return array if array.ndim == 4 or array.dtype.kind in "OU" else [array]
    return list(images)  # type: ignore[arg-type]


def _column(name: str, classes: Sequence[str]) -> int:
    for spell in (str, plain_key, class_key):
        if spell(name) in (known := [spell(own) for own in classes]):
            return known.index(spell(name))
    raise UserError(f"the model has no class {name!r}. {suggest(name, classes)}")


def _shares(frequencies: Frequencies, classes: tuple[str, ...]) -> tuple[float, ...]:
    if isinstance(frequencies, Mapping):
        given = {_column(name, classes): value for name, value in frequencies.items()}
        if missing := [name for column, name in enumerate(classes) if column not in given]:
            raise UserError(
                f"the class frequencies lack {some(missing, 10)}. Give every class one."
            )
        frequencies = [given[column] for column in range(len(classes))]
    values = np.asarray(frequencies, float)
    if values.shape != (len(classes),) or not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise UserError(
            f"the class frequencies must be one share or count for each of {some(classes, 20)}, "
            "none negative and not all 0."
        )
    return tuple((values / values.sum()).tolist())
