"""Layers that backbones share. Weights carry timm's names, so no file needs a table to load.

No layer takes a `train` argument. A weight in the `frozen` collection is a constant, and a
BatchNorm follows the batch only while its statistics are in a mutable `batch_stats`.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from hrl_jax.models.kernels.convolution import convolve
from hrl_jax.models.kernels.normalisation import Channels, batch_norm
from hrl_jax.models.kernels.pooling import spatial_mean
from hrl_jax.models.kernels.windows import Images, Pair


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


class Linear(Layer):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = x @ self.weight("weight", self.features, x.shape[-1]).astype(x.dtype).T
        return y + self.weight("bias", self.features).astype(x.dtype) if self.use_bias else y


class BatchNorm(Layer):
    epsilon: float = 1e-5
    momentum: float = 0.1  # The new batch's share, as in PyTorch.

    @property
    def follows_batch(self) -> bool:
        return self.is_mutable_collection("batch_stats") and self.has_variable(
            "batch_stats", "running_mean"
        )

    @nn.compact
    def _vectors(self, channels: int) -> tuple[Channels, ...]:
        return (
            self.weight("weight", channels),
            self.weight("bias", channels),
            self.weight("running_mean", channels, collection="batch_stats"),
            self.weight("running_var", channels, collection="batch_stats"),
        )

    def affine(self, channels: int) -> tuple[Channels, Channels]:
        """The gain and offset that this layer amounts to under its stored statistics."""
        scale, bias, mean, variance = self._vectors(channels)
        gain = scale * lax.rsqrt(variance + self.epsilon)
        return gain, bias - mean * gain

    def __call__(self, x: Images) -> Images:
        if not self.follows_batch:
            gain, offset = self.affine(x.shape[-1])
            return (x * gain + offset).astype(x.dtype)
        scale, bias, *stored = self._vectors(x.shape[-1])
        y, *seen = batch_norm(x, scale, bias, self.epsilon)
        for name, old, new in zip(("running_mean", "running_var"), stored, seen, strict=True):
            self.put_variable("batch_stats", name, old + self.momentum * (new - old))
        return y


class Conv(Layer):
    features: int
    window: int | Pair
    stride: int = 1
    padding: int | Pair | None = None  # Half the window by default.
    groups: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Images, norm: BatchNorm | None = None) -> Images:
        """`norm` follows the convolution, and is folded into it when its statistics are fixed."""
        window = _pair(self.window)
        rows, columns = (w // 2 for w in window) if self.padding is None else _pair(self.padding)
        kernel = self.weight("weight", *window, x.shape[-1] // self.groups, self.features)
        bias = self.weight("bias", self.features) if self.use_bias else None
        if norm is not None and not norm.follows_batch:
            gain, offset = norm.affine(self.features)
            kernel, bias = kernel * gain, offset if bias is None else bias * gain + offset
            norm = None
        y = convolve(x, kernel, self.stride, ((rows, rows), (columns, columns)), self.groups)
        if bias is not None:
            y += bias.astype(y.dtype)
        return y if norm is None else norm(y)


def _pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value
