"""What the Inception networks share: one kind of convolution, in branches side by side."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn

from hrl_jax.models.kernels.averaging import neighbourhood_mean
from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images, Pair, settled
from hrl_jax.models.layers import BatchNorm, Conv, relu

ROW_3, COLUMN_3, ROW_7, COLUMN_7 = (1, 3), (3, 1), (1, 7), (7, 1)
_EPSILON = 1e-3


class Step(NamedTuple):
    """The arguments of a `Conv`."""

    features: int
    window: int | Pair = 1
    stride: int = 1
    padded: bool = True


def halving(features: int) -> Step:
    return Step(features, 3, 2, padded=False)


class Unit(nn.Module):
    step: Step

    @nn.compact
    def __call__(self, x: Images) -> Images:
        return relu(Conv(*self.step, name="conv")(x, BatchNorm(_EPSILON, name="bn")))


class AveragingUnit(nn.Module):
    """A 3×3 mean and a 1×1 convolution. They commute, and afterwards there are fewer channels."""

    features: int
    counts_padding: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = Conv(self.features, 1, name="conv")(x)
        y = neighbourhood_mean(y, counts_padding=self.counts_padding)
        return relu(BatchNorm(_EPSILON, name="bn")(y))


def branch(x: Images, name: str, *steps: Step, first: int = 0) -> Images:
    """The steps in turn. `name` has a `{}` for their numbers, unless there is just one."""
    for number, step in enumerate(steps, first):
        x = Unit(step, name=name.format(number))(x)
    return x


def halved(x: Images) -> Images:
    return max_pool(x, 3, 2, 0)


def joined(*branches: Images) -> Images:
    return jnp.concatenate(settled(branches), -1)
