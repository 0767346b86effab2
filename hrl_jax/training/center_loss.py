"""Center loss (Wen et al. 2016), which draws each image's features to its class's centre."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrl_jax import devices

# Like BatchNorm's running statistics, the centres follow the batches and get no gradient.
CENTRES = "head/running_centres"


@dataclass(frozen=True)
class CenterLoss:
    weight: float  # Against the softmax loss.
    rate: float = 0.5

    def __call__(
        self,
        centres: Float[Array, "classes n"],
        features: Float[Array, "batch n"],
        labels: Int[Array, " batch"],
        counted: Array,
    ) -> tuple[Float[Array, " batch"], Float[Array, "classes n"]]:
        """Each image's weight · ½‖x − c‖², and the centres less rate · Σ(c − x) / (1 + count)."""
        offsets = features - centres[labels]
        members = jax.nn.one_hot(labels, len(centres), axis=0) * counted
        pulls = jnp.dot(members, jax.lax.stop_gradient(offsets), precision="highest")
        pulls, counts = devices.total((pulls, members.sum(1, keepdims=True)))
        losses = self.weight / 2 * jnp.square(offsets).sum(1)
        return losses, centres + self.rate * pulls / (1 + counts)
