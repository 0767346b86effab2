"""The order of training images. A batch is a function of the seed, the epoch and the step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Bool, Float, Int


class Draw(NamedTuple):
    rows: Int[np.ndarray, " batch"]
    counted: Bool[np.ndarray, " batch"]  # False on the padding of an epoch's last batch.
    noise: Float[np.ndarray, "batch draws"]  # Uniform in [0, 1), for augmentation.


@dataclass(frozen=True)
class Sampler:
    """An epoch holds each of `images` rows once, and each `confusing` one `repeat` times."""

    images: int
    confusing: Sequence[int] | Int[np.ndarray, " n"] = field(default=(), repr=False)
    repeat: int = 2
    seed: int = 0

    def rows(self) -> Int[np.ndarray, " epoch"]:
        """An epoch's rows, not yet shuffled."""
        repeats = np.repeat(np.asarray(self.confusing, np.int32), self.repeat - 1)
        return np.concatenate([np.arange(self.images, dtype=np.int32), repeats])

    def __len__(self) -> int:
        return self.images + len(self.confusing) * (self.repeat - 1)

    def steps(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def epoch(self, number: int) -> grain.MapDataset[int]:
        """The shuffled rows. `MapDataset.mix` would not give exact counts."""
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        return grain.MapDataset.source(self.rows()).shuffle(seed)  # type: ignore[arg-type]

    def batches(self, number: int, batch_size: int, draws: int = 0) -> grain.MapDataset[Draw]:
        """The last batch is filled up from the epoch's start, so BatchNorm sees real images."""
        order = np.fromiter(self.epoch(number).to_iter_dataset(grain.ReadOptions(0, 0)), np.int32)

        def draw(step: int) -> Draw:
            positions = np.arange(step * batch_size, (step + 1) * batch_size)
            generator = np.random.default_rng([self.seed, number, step])
            noise = generator.random((batch_size, draws), np.float32)
            return Draw(order[positions % len(order)], positions < len(order), noise)

        return grain.MapDataset.range(self.steps(batch_size)).map(draw)
