"""Inception-v3 (Szegedy et al. 2016), without its auxiliary classifier."""

from functools import partial

from flax import linen as nn

from hrl_jax.models import inception
from hrl_jax.models.inception import (
    COLUMN_3,
    COLUMN_7,
    ROW_3,
    ROW_7,
    AveragingUnit,
    Step,
    halved,
    halving,
    joined,
)
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Trunk

_branch = partial(inception.branch, first=1)
_Pooled = partial(AveragingUnit, counts_padding=True, name="branch_pool")


class Fine(nn.Module):
    pooled: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        return joined(
            _branch(x, "branch1x1", Step(64)),
            _branch(x, "branch5x5_{}", Step(48), Step(64, 5)),
            _branch(x, "branch3x3dbl_{}", Step(64), Step(96, 3), Step(96, 3)),
            _Pooled(self.pooled)(x),
        )


class FineToMiddle(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        return joined(
            _branch(x, "branch3x3", halving(384)),
            _branch(x, "branch3x3dbl_{}", Step(64), Step(96, 3), halving(96)),
            halved(x),
        )


class Middle(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        narrow, row, column = (Step(self.width, window) for window in (1, ROW_7, COLUMN_7))
        return joined(
            _branch(x, "branch1x1", Step(192)),
            _branch(x, "branch7x7_{}", narrow, row, Step(192, COLUMN_7)),
            _branch(x, "branch7x7dbl_{}", narrow, column, row, column, Step(192, ROW_7)),
            _Pooled(192)(x),
        )


class MiddleToCoarse(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        long = Step(192), Step(192, ROW_7), Step(192, COLUMN_7), halving(192)
        return joined(
            _branch(x, "branch3x3_{}", Step(192), halving(320)),
            _branch(x, "branch7x7x3_{}", *long),
            halved(x),
        )


class Coarse(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        def forked(y: Images, name: str) -> tuple[Images, Images]:
            row, column = Step(384, ROW_3), Step(384, COLUMN_3)
            return _branch(y, f"{name}a", row), _branch(y, f"{name}b", column)

        return joined(
            _branch(x, "branch1x1", Step(320)),
            *forked(_branch(x, "branch3x3_1", Step(384)), "branch3x3_2"),
            *forked(_branch(x, "branch3x3dbl_{}", Step(448), Step(384, 3)), "branch3x3dbl_3"),
            _Pooled(192)(x),
        )


class InceptionV3(Trunk):
    stage_starts = ("Conv2d_3b", "Mixed_5b", "Mixed_6a", "Mixed_7a")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x = _branch(x, "Conv2d_1a_3x3", halving(32))
        x = _branch(x, "Conv2d_2a_3x3", Step(32, 3, padded=False))
        x = halved(_branch(x, "Conv2d_2b_3x3", Step(64, 3)))
        x = _branch(x, "Conv2d_3b_1x1", Step(80))
        first = _branch(x, "Conv2d_4a_3x3", Step(192, 3, padded=False))
        fine = halved(first)
        for letter, pooled in zip("bcd", (32, 64, 64), strict=True):
            fine = Fine(pooled, name=f"Mixed_5{letter}")(fine)
        middle = FineToMiddle(name="Mixed_6a")(fine)
        for letter, width in zip("bcde", (128, 160, 160, 192), strict=True):
            middle = Middle(width, name=f"Mixed_6{letter}")(middle)
        coarse = MiddleToCoarse(name="Mixed_7a")(middle)
        for letter in "bc":
            coarse = Coarse(name=f"Mixed_7{letter}")(coarse)
        return first, fine, middle, coarse
