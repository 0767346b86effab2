"""Layers that backbones share. Weights carry timm's names, so no file needs a table to load.

No layer takes a `train` argument. A weight in the `frozen` collection is a constant, and a
BatchNorm follows the batch only while its statistics are in a mutable `batch_stats`.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.convolution import convolve
from hrl_jax.models.kernels.normalisation import Channels, batch_norm
from hrl_jax.models.kernels.pooling import spatial_mean
from hrl_jax.models.kernels.windows import Images

NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The slope is read off the output, which is stored anyway, so the input need not be.
relu.defjvps(lambda dx, y, _: jnp.where(y > 0, dx, 0))


class Features(NamedTuple):
    """What every backbone returns."""

    stages: tuple[Images, ...]  # The map at the end of each stage, finest first.
    pooled: Float[Array, "batch features"]  # What the classifier sees, in float32.


class Trunk(nn.Module):
    """A backbone without its classifier. Subclasses give `stages`, and `pool` if it is no mean."""

    # How the name of the first weight of each stage begins, with dots between its parts.
    stage_starts: ClassVar[tuple[str, ...]]

    def stages(self, x: Images) -> tuple[Images, ...]:
        raise NotImplementedError

    def pool(self, last_stage: Images) -> Float[Array, "batch features"]:
        return spatial_mean(last_stage)

    def __call__(self, x: Images) -> Features:
        stages = self.stages(x)
        return Features(stages, self.pool(stages[-1]))


class Layer(nn.Module):
    def weight(self, name: str, *shape: int, collection: str = "params") -> Array:
        if self.has_variable("frozen", name):
            return self.get_variable("frozen", name)
        # Initialisation only finds names and shapes; values come from `models.weights`.
        return self.variable(collection, name, jnp.zeros, shape).value


def gain_and_offset(
    scale: Channels, bias: Channels, mean: Channels, variance: Channels, epsilon: float
) -> tuple[Channels, Channels]:
    """What a BatchNorm amounts to under fixed statistics."""
    gain = scale / (variance + epsilon) ** 0.5
    return gain, bias - mean * gain


class BatchNorm(Layer):
    epsilon: float = 1e-5
    momentum: float = 0.1  # The new batch's share, as in PyTorch.

    @nn.compact
    def __call__(self, x: Images) -> Images:
        follows_batch = self.is_mutable_collection("batch_stats") and self.has_variable(
            "batch_stats", "running_mean"
        )
        scale, bias = (self.weight(name, x.shape[-1]) for name in NORM_WEIGHTS[:2])
        stored = [self.weight(n, x.shape[-1], collection="batch_stats") for n in NORM_WEIGHTS[2:]]
        if not follows_batch:
            gain, offset = gain_and_offset(scale, bias, *stored, self.epsilon)
            return (x * gain + offset).astype(x.dtype)
        y, *seen = batch_norm(x, scale, bias, self.epsilon)
        for name, old, new in zip(NORM_WEIGHTS[2:], stored, seen, strict=True):
            self.put_variable("batch_stats", name, old + self.momentum * (new - old))
        return y


class Conv(Layer):
    features: int
    window: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Images, norm: BatchNorm | None = None) -> Images:
        """`norm` follows the convolution, unless `weights.fold_norms` has merged the two."""
        kernel = self.weight("weight", self.window, self.window, x.shape[-1], self.features)
        # "SAME" would pad unevenly at stride 2, unlike PyTorch.
        margin = (self.window // 2, self.window // 2)
        y = convolve(x, kernel, self.stride, (margin, margin))
        if self.has_variable("frozen", "folded_norm"):
            return y + self.get_variable("frozen", "folded_norm")
        return y if norm is None else norm(y)
