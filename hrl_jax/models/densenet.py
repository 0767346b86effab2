"""DenseNet (Huang et al. 2017)."""

import jax.numpy as jnp
from flax import linen as nn

from hrl_jax.models.kernels.pooling import average_pool, max_pool
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import BatchNorm, Conv, Trunk, relu


class DenseLayer(nn.Module):
    growth: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = relu(BatchNorm(name="norm1")(x))
        y = relu(Conv(4 * self.growth, 1, name="conv1")(y, BatchNorm(name="norm2")))
        return jnp.concatenate([x, Conv(self.growth, 3, name="conv2")(y)], -1)


class Transition(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        # Averaging commutes with a 1×1 convolution, and first leaves it a quarter of the work.
        x = average_pool(relu(BatchNorm(name="norm")(x)), 2)
        return Conv(x.shape[-1] // 2, 1, name="conv")(x)


class DenseNet(Trunk):
    growth: int
    depths: tuple[int, ...]
    stage_starts = ("features.denseblock1", *(f"features.transition{i}" for i in (1, 2, 3)))

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        stem = Conv(2 * self.growth, 7, 2, name="features.conv0")
        x = relu(max_pool(stem(x, BatchNorm(name="features.norm0")), 3, 2, 1))
        stages = []
        for block, depth in enumerate(self.depths, 1):
            if block > 1:
                stages.append(x)
                x = Transition(name=f"features.transition{block - 1}")(x)
            for layer in range(1, depth + 1):
                x = DenseLayer(self.growth, name=f"features.denseblock{block}.denselayer{layer}")(x)
        x = relu(BatchNorm(name="features.norm5")(x))
        return (*stages, x)
