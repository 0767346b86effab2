"""Layers that backbones share. Weights carry timm's names, so no file needs a table to load.

No layer takes a `train` argument. A weight in the `frozen` collection is a constant, and a
BatchNorm follows the batch only while its statistics are in a mutable `batch_stats`.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.activations import gelu
from hrl_jax.models.kernels.channels import add_bias, excite, scale_channels, squeeze
from hrl_jax.models.kernels.convolution import convolve
from hrl_jax.models.kernels.grouped import convolve_groups
from hrl_jax.models.kernels.normalisation import Channels, Normalised, batch_norm
from hrl_jax.models.kernels.pooling import spatial_mean
from hrl_jax.models.kernels.tokens import layer_norm, linear
from hrl_jax.models.kernels.widening import is_worth_widening, widen_and_norm
from hrl_jax.models.kernels.windows import Images, Pair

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


class Layer(nn.Module):
    def weight(self, name: str, *shape: int, collection: str = "params") -> Array:
        if self.has_variable("frozen", name):
            return self.get_variable("frozen", name)
        # Initialisation only finds names and shapes; values come from `models.weights`.
        return self.variable(collection, name, jnp.zeros, shape).value


class Trunk(Layer):
    """A backbone without its classifier. Subclasses give `stages`, and `pool` if it is no mean."""

    # How the name of the first weight of each stage begins, with dots between its parts.
    stage_starts: ClassVar[tuple[str, ...]]

    def stages(self, x: Images) -> tuple[Images, ...]:
        raise NotImplementedError

    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        return spatial_mean(stages[-1])

    def __call__(self, x: Images) -> Features:
        stages = self.stages(x)
        return Features(stages, self.pool(stages))


def gain_and_offset(
    scale: Channels, bias: Channels, mean: Channels, variance: Channels, epsilon: float
) -> tuple[Channels, Channels]:
    """What a BatchNorm amounts to under fixed statistics."""
    gain = scale / (variance + epsilon) ** 0.5
    return gain, bias - mean * gain


class BatchNorm(Layer):
    epsilon: float = 1e-5
    momentum: float = 0.1  # The new batch's share, as in PyTorch.

    def follows_batch(self) -> bool:
        is_mutable = self.is_mutable_collection("batch_stats")
        return is_mutable and self.has_variable("batch_stats", "running_mean")

    def tuned_affine(self) -> tuple[Channels, Channels] | None:
        """Its gain and offset, if its weights are being tuned under frozen statistics."""
        if not (
            self.has_variable("params", "weight") and self.has_variable("frozen", "running_var")
        ):
            return None
        scale, bias = (self.get_variable("params", name) for name in NORM_WEIGHTS[:2])
        mean, variance = (self.get_variable("frozen", name) for name in NORM_WEIGHTS[2:])
        return gain_and_offset(scale, bias, mean, variance, self.epsilon)

    @nn.compact
    def __call__(self, x: Images, form: Callable[..., Normalised] = batch_norm) -> Images:
        """`form` stands in for `batch_norm` where a faster way to the statistics is known."""
        follows_batch = self.follows_batch()
        scale, bias = (self.weight(name, x.shape[-1]) for name in NORM_WEIGHTS[:2])
        stored = [self.weight(n, x.shape[-1], collection="batch_stats") for n in NORM_WEIGHTS[2:]]
        if not follows_batch:
            gain, offset = gain_and_offset(scale, bias, stored[0], stored[1], self.epsilon)
            if self.has_variable("params", "weight"):
                return add_bias(scale_channels(x, gain), offset)
            return (x * gain + offset).astype(x.dtype)
        y, *seen = form(x, scale, bias, self.epsilon)
        for name, old, new in zip(NORM_WEIGHTS[2:], stored, seen, strict=True):
            self.put_variable("batch_stats", name, old + self.momentum * (new - old))
        return y


class LayerNorm(Layer):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale, bias = (self.weight(name, x.shape[-1]) for name in NORM_WEIGHTS[:2])
        return layer_norm(x, scale, bias, self.epsilon)


class Conv(Layer):
    features: int
    window: int | Pair
    stride: int = 1
    padded: bool | int = True  # By half the window, by nothing, or by so many pixels.
    groups: int = 1
    bias: bool = False

    @nn.compact
    def __call__(self, x: Images, norm: BatchNorm | None = None) -> Images:
        """`norm` follows the convolution, unless `weights.fold_norms` has merged the two."""
        window = (self.window, self.window) if isinstance(self.window, int) else self.window
        kernel = self.weight("weight", *window, x.shape[-1] // self.groups, self.features)
        # "SAME" would pad unevenly at stride 2, unlike PyTorch.
        rows, columns = (size // 2 if self.padded is True else int(self.padded) for size in window)
        is_bare = self.groups == 1 and not (self.bias or rows or columns)
        if is_bare and norm is not None and norm.follows_batch():
            sampled = x[:, :: self.stride, :: self.stride]
            if is_worth_widening(sampled, kernel, self.stride):
                return norm(sampled, partial(widen_and_norm, kernel[0, 0]))
        operation = convolve if self.groups == 1 else convolve_groups
        padding = (rows, rows), (columns, columns)
        if norm is not None and not self.bias and (affine := norm.tuned_affine()):
            # The gain then gets its gradient from the kernel's, with no pass over the images.
            return add_bias(operation(x, kernel * affine[0], self.stride, padding), affine[1])
        y = operation(x, kernel, self.stride, padding)
        if self.bias:
            y = add_bias(y, self.weight("bias", self.features))
        if self.has_variable("frozen", "folded_norm"):
            return y + self.get_variable("frozen", "folded_norm")
        return y if norm is None else norm(y)


class Linear(Layer):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        matrix = self.weight("weight", self.features, x.shape[-1])
        return add_bias(linear(x, matrix), self.weight("bias", self.features))


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that sees the whole image (Hu et al. 2018)."""

    width: int
    activation: Callable[[Array], Array] = relu
    names: tuple[str, str] = ("fc1", "fc2")

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = self.activation(Conv(self.width, 1, bias=True, name=self.names[0])(squeeze(x)))
        return excite(x, jax.nn.sigmoid(Conv(x.shape[-1], 1, bias=True, name=self.names[1])(y)))


class Mlp(nn.Module):
    """The two layers that transformers and ConvNeXt apply to each position."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return Linear(x.shape[-1], name="fc2")(gelu(Linear(4 * x.shape[-1], name="fc1")(x)))
