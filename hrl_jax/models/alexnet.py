"""AlexNet (Krizhevsky 2014) as in torchvision, without dropout."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.averaging import adaptive_mean
from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Conv, Linear, Trunk, relu


class AlexNet(Trunk):
    stage_starts = ("features.0", "features.3", "features.6", "features.10")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        first = relu(max_pool(Conv(64, 11, 4, 2, bias=True, name="features.0")(x), 3, 2, 0))
        second = relu(max_pool(Conv(192, 5, bias=True, name="features.3")(first), 3, 2, 0))
        x = relu(Conv(384, 3, bias=True, name="features.6")(second))
        third = relu(Conv(256, 3, bias=True, name="features.8")(x))
        return first, second, third, relu(Conv(256, 3, bias=True, name="features.10")(third))

    @nn.compact
    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        x = adaptive_mean(max_pool(stages[-1], 3, 2, 0), 6, 6)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch flattens channels first.
        for name in ("classifier.1", "classifier.4"):
            x = relu(Linear(4096, name=name)(x))
        return x.astype(jnp.float32)
