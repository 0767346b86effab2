"""All that prediction needs, and its folder: JSON and safetensors, with no code, image or id."""

import json
import re
import shutil
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hrl_jax import devices
from hrl_jax.data.decoding import UnreadableImage, View
from hrl_jax.data.taxonomy import Tree
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, write_json
from hrl_jax.inference import gradcam
from hrl_jax.inference.combiners import COMBINERS, Combiner, Mean, Probabilities, Spread
from hrl_jax.inference.forward import FLIPS, Forward
from hrl_jax.inference.images import Batch, Pictures, decode_each, stacked
from hrl_jax.inference.members import Branched, ClosedForm, FineTuned, rebuild
from hrl_jax.models.network import Pixels, Weights
from hrl_jax.models.weights import fold_norms
from hrl_jax.scoring.calibration import softmax

FORMAT = 1


class Member(NamedTuple):
    function: FineTuned
    weights: Weights

    @property
    def view(self) -> View:
        return self.function.image_size, self.function.resize

    @property
    def description(self) -> str:
        function, kind = self.function, "S-PIL on " * isinstance(self.function, ClosedForm)
        if isinstance(function, Branched):
            kind = f"{function.branches} depths of "
        return f"{kind}{function.backbone} at {function.image_size} px"

    def networks(self) -> list["Member"]:
        """Itself, or each of its branches alone."""
        function = self.function
        if not isinstance(function, Branched):
            return [self]
        each = (function.weights_of(index, self.weights) for index in range(function.branches))
        return [Member(function.branch, weights) for weights in each]

    def outputs(
        self, output: str, flips: bool, batches: Iterable[Batch], batch_size: int, precision: str
    ) -> Iterator[np.ndarray]:
        function = Forward(self.function, output, flips, precision)
        weights = fold_norms(self.function.backbone, self.weights, precision)
        pixels = (batch[self.view] for batch in batches)
        return devices.map_batches(function, weights, pixels, batch_size)


@dataclass(frozen=True, repr=False)
class Model:
    """Its probabilities are softmax(mean of the networks' logits / temperature).

    With a `combiner`, they are what that makes of the members' probabilities, and a member may be
    a whole model in turn.
    """

    classes: tuple[str, ...]
    members: tuple["Member | Model", ...]
    class_prior: tuple[float, ...]  # The class frequencies that the probabilities assume.
    temperature: float = 1.0
    test_time_augmentation: bool = False  # Whether logits are averaged over the four flips.
    combiner: Combiner | None = None
    tree: Tree = ()

    def all_members(self) -> Iterator[tuple[Member, "Model"]]:
        """Also those of the models among its members, each with the model that holds it."""
        for member in self.members:
            yield from member.all_members() if isinstance(member, Model) else [(member, self)]

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(member.view for member, _ in self.all_members()))

    @property
    def uses_flips(self) -> bool:
        return any(holder.test_time_augmentation for _, holder in self.all_members())

    def with_flips(self, flips: bool) -> Self:
        members = (m.with_flips(flips) if isinstance(m, Model) else m for m in self.members)
        return replace(self, members=tuple(members), test_time_augmentation=flips)

    @property
    def description(self) -> str:
        def describe(member: Member | Model) -> str:
            text = member.description
            return f"({text})" if len(self.members) > 1 and re.search("[+,×]| on ", text) else text

        kinds = Counter(map(describe, self.members))
        parts = [kind if count == 1 else f"{count} × {kind}" for kind, count in kinds.items()]
        is_alone = len(self.members) == 1 and isinstance(self.combiner, Mean)
        title = self.combiner.title if self.combiner and not is_alone else ""
        flips = self.test_time_augmentation and isinstance(self.members[0], Member)
        return title + " + ".join(parts) + ", averaged over four flips" * flips

    def batch_size(self, images: int) -> int:
        largest = max(size for size, _ in self.views)
        flips = len(FLIPS) if self.uses_flips else 1
        return max(1, devices.inference_batch_size(largest, images * flips) // flips)

    def logits(
        self, batches: Iterable[Batch], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch networks classes"]]:
        """Of a model made of networks, before the temperature."""
        for outputs in self._run("logits", batches, batch_size, precision):
            yield np.hstack(outputs, dtype=float).reshape(len(outputs[0]), -1, len(self.classes))

    def probabilities(
        self, batches: Iterable[Batch], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch classes"]]:
        for outputs in self._run("probabilities", batches, batch_size, precision):
            yield self.combine([values.astype(float) for values in outputs])

    def embeddings(
        self, batches: Iterable[Batch], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch n"]]:
        """What each network's classifier sees, side by side."""
        return map(np.hstack, self._run("embeddings", batches, batch_size, precision))

    def _run(
        self, method: str, batches: Iterable[Batch], batch_size: int, precision: str
    ) -> Iterator[tuple[np.ndarray, ...]]:
        output = "embedding" if method == "embeddings" else "logits"
        flips = self.test_time_augmentation and output == "logits"

        def run(member: Member | Model, own: Iterator[Batch]) -> Iterator[np.ndarray]:
            if isinstance(member, Model):
                return getattr(member, method)(own, batch_size, precision)
            return member.outputs(output, flips, own, batch_size, precision)

        return zip(*map(run, self.members, copies(batches, len(self.members))), strict=True)

    def combine(self, outputs: Sequence[Any]) -> Probabilities:
        """From each member's logits or, if it is a model, its probabilities. NumPy's or JAX's."""
        if isinstance(self.members[0], Member):
            width = len(self.classes)
            logits = [x[:, at : at + width] for x in outputs for at in range(0, x.shape[1], width)]
            if self.combiner is None:
                return softmax(sum(logits[1:], logits[0]) / len(logits) / self.temperature)
            outputs = [softmax(x) for x in logits]
        assert self.combiner is not None
        return self.combiner(outputs)

    def traced(self, pixels: Mapping[View, Pixels]) -> Probabilities:
        """The whole model as one JAX function."""
        flips = self.test_time_augmentation
        return self.combine(
            [
                m.traced(pixels)
                if isinstance(m, Model)
                else Forward(m.function, flips=flips)(m.weights, pixels[m.view])
                for m in self.members
            ]
        )

    def _evidence(self, label: int) -> Iterator[tuple[Member, int]]:
        """Each network that has a say in the class, with its own class for it."""
        for index, member in enumerate(self.members):
            own = self.combiner.class_in(index, label) if self.combiner else label
            if own is not None and isinstance(member, Model):
                yield from member._evidence(own)
            elif own is not None and isinstance(member, Member):
                yield from ((network, own) for network in member.networks())

    def overlays(
        self, images: Pictures, classes: Int[np.ndarray, " images"], size: int = 224
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each image as the model frames it, and the same under its class's Grad-CAM."""
        views = list(dict.fromkeys([*((size, resize) for _, resize in self.views), *self.views]))
        for row, label in zip(decode_each(images, views), classes, strict=True):
            if isinstance(row, UnreadableImage):
                raise row
            batch, evidence = stacked([row], views), list(self._evidence(int(label)))
            # Maps can be averaged only where the networks see the same part of the image.
            resize = evidence[0][0].function.resize
            heat = [
                gradcam.heat(*m, batch[m.view], np.array([own]), size)[0]
                for m, own in evidence
                if m.function.resize == resize
            ]
            picture = batch[size, resize][0]
            yield picture, gradcam.overlay(picture, np.mean(heat, axis=0))

    def save(self, folder: Path) -> None:
        """Replaces what is in `folder`."""
        with atomic(folder) as scratch:
            scratch.mkdir()
            members: list[dict[str, Any]] = []
            for index, member in enumerate(self.members):
                if isinstance(member, Model):
                    member.save(scratch / f"member{index}")
                    members.append({"kind": "Model"})
                else:
                    write_arrays(scratch / f"member{index}.safetensors", member.weights)
                    function = member.function
                    members.append({"kind": type(function).__name__, "settings": asdict(function)})
            if self.combiner:
                write_arrays(scratch / "combiner.safetensors", vars(self.combiner))
            parts = {"members": members, "combiner": self.combiner and type(self.combiner).__name__}
            write_json(scratch / "model.json", {"format": FORMAT, **vars(self), **parts})
            shutil.rmtree(folder, ignore_errors=True)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / "model.json").read_bytes())
            if saved["format"] > FORMAT:
                raise UserError(f"{folder} was written by a newer hrl-jax. Upgrade to open it.")
            members = tuple(
                cls.load(folder / f"member{index}")
                if member["kind"] == "Model"
                else Member(rebuild(**member), load_file(folder / f"member{index}.safetensors"))
                for index, member in enumerate(saved["members"])
            )
            kind = saved.get("combiner")
            return cls(
                tuple(saved["classes"]),
                members,
                tuple(saved["class_prior"]),
                saved["temperature"],
                saved["test_time_augmentation"],
                COMBINERS[kind](**load_file(folder / "combiner.safetensors")) if kind else None,
                tuple(map(tuple, saved.get("tree", ()))),
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise UserError(
                f"{folder} is not a whole model ({error}). Copy a run's model/ folder again."
            ) from None


def mean_of(models: Sequence[Model], class_prior: Sequence[float] | None = None) -> Model:
    """By default it assumes the first model's class frequencies."""
    prior = np.array(models[0].class_prior if class_prior is None else class_prior)
    combiner = Mean(np.array([model.class_prior for model in models]), prior)
    return Model(models[0].classes, tuple(models), tuple(prior.tolist()), combiner=combiner)


def spread_over(classes: Sequence[str], model: Model, shares: np.ndarray) -> Model:
    """`shares` has a row for each of the model's classes and a column for each of `classes`."""
    prior = tuple((np.array(model.class_prior) @ shares).tolist())
    return Model(tuple(classes), (model,), prior, combiner=Spread(shares))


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
