"""Epochs in which every class is equally frequent."""

from dataclasses import dataclass, field

import grain
import numpy as np
from jaxtyping import Int

from hrl_jax.data.sampling import Sampler


@dataclass(frozen=True)
class BalancedSampler(Sampler):
    """An epoch is about as long as `Sampler`'s. Rare classes repeat, and common ones take turns."""

    labels: Int[np.ndarray, " images"] = field(kw_only=True, repr=False)

    def rows(self, epoch: int = 0) -> Int[np.ndarray, " epoch"]:
        plain = np.random.default_rng(self.seed).permutation(super().rows())
        by_class = [plain[self.labels[plain] == label] for label in np.unique(self.labels)]
        each = -(-len(plain) // len(by_class))
        turn = np.arange(epoch * each, (epoch + 1) * each)
        return np.concatenate([own[turn % len(own)] for own in by_class])

    def __len__(self) -> int:
        return len(self.rows())

    def epoch(self, number: int) -> grain.MapDataset[int]:
        rows = np.random.default_rng([self.seed, number]).permutation(self.rows(number))
        return grain.MapDataset.source(rows)  # type: ignore[arg-type]
