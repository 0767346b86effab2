"""The Grain pipeline from the sampler to this host's share of each batch."""

from dataclasses import dataclass
from typing import NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Int, UInt8

from hrl_jax import devices
from hrl_jax.data.sampling import Draw, Sampler
from hrl_jax.errors import UserError
from hrl_jax.imaging.augmentation import DRAWS
from hrl_jax.training.step import Batch


class Examples(NamedTuple):
    """Some rows of an image store, with their labels."""

    pixels: UInt8[np.ndarray, "images size size 3"]
    rows: Int[np.ndarray, " examples"]
    labels: Int[np.ndarray, " examples"]


@dataclass(frozen=True)
class Feed:
    examples: Examples
    sampler: Sampler
    batch_size: int
    accumulation: int = 1
    resident: bool | None = None  # Whether images stay on the device. By default, if they fit.

    @property
    def is_resident(self) -> bool:
        size = len(self.examples.rows) * self.examples.pixels[0].nbytes
        return devices.can_hold(size) if self.resident is None else self.resident

    def resident_images(self) -> UInt8[np.ndarray, "examples size size 3"] | None:
        return self.examples.pixels[self.examples.rows] if self.is_resident else None

    def batches(self, epoch: int, first_step: int = 0) -> grain.IterDataset[Batch]:
        resident = self.is_resident

        def load(draw: Draw) -> Batch:
            rows = self._share(draw.rows)
            return Batch(
                rows if resident else self.examples.pixels[self.examples.rows[rows]],
                self.examples.labels[rows].astype(np.int32),
                self._share(draw.counted / draw.counted.sum()).astype(np.float32),
                self._share(draw.noise),
            )

        draws = self.sampler.batches(epoch, self.batch_size, DRAWS)[first_step:]
        # Grain's default of 500 elements ahead is gigabytes when an element is a batch.
        options = grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)
        return draws.map(load).to_iter_dataset(options)

    def _share(self, values: np.ndarray) -> np.ndarray:
        """An accumulated part holds the same images however many devices and hosts there are."""
        shape = (self.accumulation, jax.process_count(), jax.local_device_count(), -1)
        return values.reshape(*shape, *values.shape[1:])[:, jax.process_index()].swapaxes(0, 1)


def check_batch_size(batch_size: int, accumulation: int) -> None:
    multiple = accumulation * jax.device_count()
    if batch_size % multiple:
        raise UserError(
            f"a batch of {batch_size} does not divide among {jax.device_count()} device(s) and "
            f"{accumulation} accumulated part(s). Set train.batch_size to a multiple of {multiple}."
        )
