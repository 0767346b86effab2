"""S-PIL's input joined to a deep network's features, so that one head sees both."""

from dataclasses import replace

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from hrl_jax.models.network import Pixels, Weights
from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.spil.ridge import RidgeNetwork

_PREFIX = "joined/"  # The extractor may be the very backbone that is being tuned.


def joined_weights(extractor: Weights, fitted: RidgeNetwork) -> Weights:
    """What `join` needs: the frozen network, and the descriptors' statistics on training images."""
    own = extractor | {"mean": fitted.mean, "deviation": fitted.deviation}
    return {_PREFIX + path: weight for path, weight in own.items()}


def join(
    pooled: Float[Array, "batch features"],
    descriptor: Descriptor,
    weights: Weights,
    pixels: Pixels,
    dtype: DTypeLike,
) -> Float[Array, "batch features+n"]:
    own = {p.removeprefix(_PREFIX): w for p, w in weights.items() if p.startswith(_PREFIX)}
    x = replace(descriptor, precision=jnp.dtype(dtype).name)(own, pixels)
    return jnp.hstack([pooled, (x - own["mean"]) / own["deviation"]])
