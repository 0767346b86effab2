"""DenseNet (Huang et al. 2017)."""

from functools import partial

import jax.numpy as jnp
from flax import linen as nn

from hrl_jax.models.kernels.pooling import average_pool, max_pool
from hrl_jax.models.kernels.shared_moments import Moments, batch_norm_from, channel_moments
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import BatchNorm, Conv, Trunk, relu


class DenseLayer(nn.Module):
    growth: int

    @nn.compact
    def __call__(self, x: Images, moments: Moments | None) -> tuple[Images, Moments | None]:
        norm = BatchNorm(name="norm1")
        y = relu(norm(x) if moments is None else norm(x, partial(batch_norm_from, moments)))
        y = relu(Conv(4 * self.growth, 1, name="conv1")(y, BatchNorm(name="norm2")))
        y = Conv(self.growth, 3, name="conv2")(y)
        if moments is not None:
            moments = jnp.concatenate([moments, channel_moments(y)], -1)
        return jnp.concatenate([x, y], -1), moments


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
            moments = channel_moments(x) if self.is_mutable_collection("batch_stats") else None
            for layer in range(1, depth + 1):
                name = f"features.denseblock{block}.denselayer{layer}"
                x, moments = DenseLayer(self.growth, name=name)(x, moments)
        x = relu(BatchNorm(name=f"features.{self.last_norm}")(x))
        return (*stages, x)
