"""A member's logits or embedding, with test-time augmentation, as one traceable function."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from hrl_jax.inference.members import FineTuned
from hrl_jax.models.network import Pixels, Weights

# Skin has no up or left, so each mirror image is as good a photograph as the original.
FLIPS = ((), (2,), (1,), (1, 2))


@dataclass(frozen=True)
class Forward:
    function: FineTuned
    output: str = "logits"  # Or "embedding".
    flips: bool = False
    precision: str = "float32"

    def __call__(self, weights: Weights, pixels: Pixels) -> Float[Array, "batch n"]:
        if self.flips:
            pixels = jnp.concatenate([jnp.flip(pixels, axes) for axes in FLIPS])
        values = getattr(self.function(weights, pixels, self.precision), self.output)
        return values.reshape(len(FLIPS), -1, values.shape[1]).mean(0) if self.flips else values
