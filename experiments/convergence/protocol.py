"""What the study fixes before any run: its arms, and what each of them is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Arm(NamedTuple):
    title: str
    config: str  # For PyTorch, the one that its own trainer mirrors.
    side: str = "ours"
    repeats: str = "confusing"  # Which images S-PIL's list makes an epoch hold twice.


_WATCHED = 512
PLAIN = "plain"  # Every other arm is compared with this one.
ARMS = {
    PLAIN: Arm("JAX, plain", "baseline"),
    "pytorch": Arm("PyTorch, plain", "baseline", side="pytorch"),
    "hrl": Arm("HRL", "hrl"),
    "random": Arm("A random tenth", "hrl", repeats="random"),
    "matched": Arm("A class-matched tenth", "hrl", repeats="matched"),
    "raw_pixels": Arm("Raw pixels into PIL", "hrl_raw_pixels"),
    "no_gabor": Arm("No Gabor", "hrl_no_gabor"),
    "joined": Arm("Joined features, no S-PIL", "hrl_joined"),
    "spil_alone": Arm("S-PIL alone", "hrl_spil_alone"),
}


@dataclass(frozen=True)
class Study:
    model: str
    weights: str
    size: int
    epochs: int
    score: str  # A key of `hrl_jax.scoring.metrics.score`.
    split: str  # A fingerprint of the images, their labels and their splits.
    precision: str  # Kept from the first run, so that arms from several machines compare.


class Epoch(NamedTuple):
    """An arm, paused at the end of an epoch."""

    images: int
    # Of some rows of the catalog, which are all in one split.
    logits: Callable[[Int[np.ndarray, " n"]], Float[np.ndarray, "n classes"]]


def watched_rows(splits: np.ndarray) -> dict[str, Int[np.ndarray, " n"]]:
    """What each epoch is scored on. All the training images would add a third to its time."""
    rows = {name: np.flatnonzero(splits == name) for name in ("train", "validation", "test")}
    return rows | {"train": np.random.default_rng(0).permutation(rows["train"])[:_WATCHED]}


def control(
    kind: str, confusing: Int[np.ndarray, " n"], labels: Int[np.ndarray, " images"], seed: int
) -> Int[np.ndarray, " n"]:
    """As many rows at random: from all images or, if `matched`, as many from each class."""
    strata = labels if kind == "matched" else np.zeros_like(labels)
    generator = np.random.default_rng(seed)
    drawn = [
        generator.choice(np.flatnonzero(strata == stratum), count, replace=False)
        for stratum, count in enumerate(np.bincount(strata[confusing]))
    ]
    return np.concatenate(drawn)
