"""All that prediction needs, and its folder: JSON and safetensors, with no code, image or id."""

import json
import shutil
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, UInt8
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hrl_jax import devices
from hrl_jax.console import progress
from hrl_jax.data.decoding import UnreadableImage, View
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, write_json
from hrl_jax.inference import gradcam
from hrl_jax.inference.forward import FLIPS, Forward
from hrl_jax.inference.images import Batch, Pictures, decode_each, stacked
from hrl_jax.inference.members import ClosedForm, FineTuned, rebuild
from hrl_jax.models.network import Weights
from hrl_jax.models.weights import fold_norms

FORMAT = 1


class Member(NamedTuple):
    function: FineTuned
    weights: Weights

    @property
    def view(self) -> View:
        return self.function.image_size, self.function.resize


@dataclass(frozen=True, repr=False)
class Model:
    """Its probabilities are softmax(mean of the members' logits / temperature)."""

    classes: tuple[str, ...]
    members: tuple[Member, ...]
    class_prior: tuple[float, ...]  # The class frequencies that the probabilities assume.
    temperature: float = 1.0
    test_time_augmentation: bool = False  # Whether logits are averaged over the four flips.

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(member.view for member in self.members))

    @property
    def description(self) -> str:
        kinds = Counter(
            f"{'S-PIL on ' * isinstance(function, ClosedForm)}{function.backbone} "
            f"at {function.image_size} px"
            for function, _ in self.members
        )
        parts = [kind if count == 1 else f"{count} × {kind}" for kind, count in kinds.items()]
        return " + ".join(parts) + ", averaged over four flips" * self.test_time_augmentation

    def batch_size(self, images: int) -> int:
        # On a CPU, 512 images of 32 px took nine times as long each as 128 of them.
        largest = max(64, *(size for size, _ in self.views))
        flips = len(FLIPS) if self.test_time_augmentation else 1
        return max(1, devices.inference_batch_size(largest, images * flips) // flips)

    def logits(
        self, batches: Iterable[Batch], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch classes"]]:
        """Before the temperature."""
        outputs = self._run("logits", self.test_time_augmentation, batches, batch_size, precision)
        return (np.mean(values, axis=0, dtype=float) for values in outputs)

    def embeddings(
        self, batches: Iterable[Batch], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch n"]]:
        """What each member's classifier sees, side by side."""
        return map(np.hstack, self._run("embedding", False, batches, batch_size, precision))

    def _run(
        self, output: str, flips: bool, batches: Iterable[Batch], batch_size: int, precision: str
    ) -> Iterator[tuple[np.ndarray, ...]]:
        def run(member: Member, own: Iterator[Batch]) -> Iterator[np.ndarray]:
            function = Forward(member.function, output, flips, precision)
            pixels = (batch[member.view] for batch in own)
            weights = fold_norms(member.function.backbone, member.weights, precision)
            return devices.map_batches(function, weights, pixels, batch_size)

        return zip(*map(run, self.members, copies(batches, len(self.members))), strict=True)

    def logits_of_rows(
        self,
        pixels: Mapping[View, UInt8[np.ndarray, "images size size 3"]],
        rows: Int[np.ndarray, " rows"],
        precision: str = "float32",
    ) -> Float[np.ndarray, "rows classes"]:
        size, logits = self.batch_size(len(rows)), [np.zeros((0, len(self.classes)))]
        batches = (
            {view: pixels[view][rows[start : start + size]] for view in self.views}
            for start in range(0, len(rows), size)
        )
        with progress("Predicting", len(rows)) as advance:
            for values in self.logits(batches, size, precision):
                logits.append(values)
                advance(len(values))
        return np.concatenate(logits)

    def overlays(
        self, images: Pictures, classes: Int[np.ndarray, " images"], size: int = 224
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each image as the model frames it, and the same under its class's Grad-CAM."""
        resize = self.members[0].function.resize
        members = [member for member in self.members if member.function.resize == resize]
        views = list(dict.fromkeys([(size, resize), *self.views]))
        for row, label in zip(decode_each(images, views), classes, strict=True):
            if isinstance(row, UnreadableImage):
                raise row
            batch = stacked([row], views)
            heat = [gradcam.heat(*m, batch[m.view], np.array([label]), size)[0] for m in members]
            yield row[0], gradcam.overlay(row[0], np.mean(heat, axis=0))

    def save(self, folder: Path) -> None:
        with atomic(folder) as scratch:
            scratch.mkdir()
            for index, member in enumerate(self.members):
                write_arrays(scratch / f"member{index}.safetensors", member.weights)
            members = [
                {"kind": type(m.function).__name__, "settings": asdict(m.function)}
                for m in self.members
            ]
            write_json(scratch / "model.json", {"format": FORMAT, **vars(self), "members": members})
            # A run that was killed just after saving saves again.
            if (folder / "model.json").exists():
                shutil.rmtree(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / "model.json").read_bytes())
            if saved["format"] > FORMAT:
                raise UserError(f"{folder} was written by a newer hrl-jax. Upgrade to open it.")
            members = tuple(
                Member(rebuild(**member), load_file(folder / f"member{index}.safetensors"))
                for index, member in enumerate(saved["members"])
            )
            return cls(
                tuple(saved["classes"]),
                members,
                tuple(saved["class_prior"]),
                saved["temperature"],
                saved["test_time_augmentation"],
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise UserError(
                f"{folder} is not a whole model ({error}). Copy a run's model/ folder again."
            ) from None


def write_arrays(path: Path, arrays: Weights) -> None:
    # safetensors would write a transposed view in memory order.
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def copies[T](items: Iterable[T], count: int) -> list[Iterator[T]]:
    """Like `itertools.tee`, which would keep dozens of batches alive after all had read them."""
    source = iter(items)
    queues: list[deque[T]] = [deque() for _ in range(count)]

    def refill() -> bool:
        for item in source:
            for queue in queues:
                queue.append(item)
            return True
        return False

    def read(queue: deque[T]) -> Iterator[T]:
        while queue or refill():
            yield queue.popleft()

    return [read(queue) for queue in queues]
