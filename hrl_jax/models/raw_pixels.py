"""No network at all: a small copy of the image is its own feature vector."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Trunk

_SIDE = 32  # At 224 px, S-PIL's random projection alone would take 1.2 GB.


class RawPixels(Trunk):
    stage_starts = ()

    def stages(self, x: Images) -> tuple[Images, ...]:
        return (jax.image.resize(x.astype(jnp.float32), (len(x), _SIDE, _SIDE, 3), "linear"),)

    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        return stages[-1].reshape(len(stages[-1]), -1)
