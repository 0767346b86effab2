"""All that prediction needs, and its folder: JSON and safetensors, with no code, image or id."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from hrl_jax import devices
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, write_json
from hrl_jax.inference.members import FineTuned, rebuild
from hrl_jax.models.network import Pixels, Weights

FORMAT = 1


class Member(NamedTuple):
    function: FineTuned
    weights: Weights

    def logits(
        self, batches: Iterable[np.ndarray], batch_size: int, precision: str = "float32"
    ) -> Iterator[Float[np.ndarray, "batch classes"]]:
        function = _Logits(self.function, precision)
        return devices.map_batches(function, self.weights, batches, batch_size)


@dataclass(frozen=True)
class _Logits:
    function: FineTuned
    precision: str

    def __call__(self, weights: Weights, pixels: Pixels) -> Float[Array, "batch classes"]:
        return self.function(weights, pixels, self.precision).logits


@dataclass(frozen=True)
class Model:
    classes: tuple[str, ...]
    members: tuple[Member, ...]
    class_prior: tuple[float, ...]  # The class frequencies that the probabilities assume.
    temperature: float = 1.0

    def save(self, folder: Path) -> None:
        with atomic(folder) as scratch:
            scratch.mkdir()
            for index, member in enumerate(self.members):
                # safetensors would write a transposed view in memory order.
                arrays = {name: np.ascontiguousarray(w) for name, w in member.weights.items()}
                save_file(arrays, scratch / f"member{index}.safetensors")
            members = [
                {"kind": type(m.function).__name__, "settings": asdict(m.function)}
                for m in self.members
            ]
            write_json(scratch / "model.json", {"format": FORMAT, **vars(self), "members": members})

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
                tuple(saved["classes"]), members, tuple(saved["class_prior"]), saved["temperature"]
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise UserError(
                f"{folder} is not a whole model ({error}). Copy a run's model/ folder again."
            ) from None
