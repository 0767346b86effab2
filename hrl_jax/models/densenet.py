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
    last_norm: str = "norm5"  # A network that is cut short needs a fresh one, by another name.

    @property
    def stage_starts(self) -> tuple[str, ...]:  # type: ignore[override]
        transitions = (f"features.transition{i}" for i in range(1, len(self.depths)))
        return ("features.denseblock1", *transitions)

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
        x = relu(BatchNorm(name=f"features.{self.last_norm}")(x))
        return (*stages, x)
