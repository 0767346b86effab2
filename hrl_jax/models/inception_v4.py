"""Inception-v4 (Szegedy et al. 2017). Each function is one block of timm's numbered list."""

from collections.abc import Callable
from functools import partial

from flax import linen as nn

from hrl_jax.models.inception import (
    COLUMN_3,
    COLUMN_7,
    ROW_3,
    ROW_7,
    AveragingUnit,
    Step,
    branch,
    halved,
    halving,
    joined,
)
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Trunk

_Pooled = partial(AveragingUnit, counts_padding=False, name="branch3.1")


def _first_halving(x: Images) -> Images:
    return joined(halved(x), branch(x, "conv", halving(96)))


def _first_mixing(x: Images) -> Images:
    last = Step(96, 3, padded=False)
    return joined(
        branch(x, "branch0.{}", Step(64), last),
        branch(x, "branch1.{}", Step(64), Step(64, ROW_7), Step(64, COLUMN_7), last),
    )


def _to_fine(x: Images) -> Images:
    return joined(branch(x, "conv", halving(192)), halved(x))


def _fine(x: Images) -> Images:
    return joined(
        branch(x, "branch0", Step(96)),
        branch(x, "branch1.{}", Step(64), Step(96, 3)),
        branch(x, "branch2.{}", Step(64), Step(96, 3), Step(96, 3)),
        _Pooled(96)(x),
    )


def _to_middle(x: Images) -> Images:
    return joined(
        branch(x, "branch0", halving(384)),
        branch(x, "branch1.{}", Step(192), Step(224, 3), halving(256)),
        halved(x),
    )


def _middle(x: Images) -> Images:
    twice = Step(192, COLUMN_7), Step(224, ROW_7), Step(224, COLUMN_7), Step(256, ROW_7)
    return joined(
        branch(x, "branch0", Step(384)),
        branch(x, "branch1.{}", Step(192), Step(224, ROW_7), Step(256, COLUMN_7)),
        branch(x, "branch2.{}", Step(192), *twice),
        _Pooled(128)(x),
    )


def _to_coarse(x: Images) -> Images:
    return joined(
        branch(x, "branch0.{}", Step(192), halving(192)),
        branch(x, "branch1.{}", Step(256), Step(256, ROW_7), Step(320, COLUMN_7), halving(320)),
        halved(x),
    )


def _coarse(x: Images) -> Images:
    def forked(y: Images, name: str) -> tuple[Images, Images]:
        return branch(y, f"{name}a", Step(256, ROW_3)), branch(y, f"{name}b", Step(256, COLUMN_3))

    long = Step(384), Step(448, COLUMN_3), Step(512, ROW_3)
    return joined(
        branch(x, "branch0", Step(256)),
        *forked(branch(x, "branch1_0", Step(384)), "branch1_1"),
        *forked(branch(x, "branch2_{}", *long), "branch2_3"),
        _Pooled(256)(x),
    )


_STAGES = (
    (_first_halving, _first_mixing),
    (_to_fine, *[_fine] * 4),
    (_to_middle, *[_middle] * 7),
    (_to_coarse, *[_coarse] * 3),
)


class Block(nn.Module):
    function: Callable[[Images], Images]

    @nn.compact
    def __call__(self, x: Images) -> Images:
        return self.function(x)


class InceptionV4(Trunk):
    stage_starts = ("features.3.", "features.5.", "features.10.", "features.18.")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        stem = halving(32), Step(32, 3, padded=False), Step(64, 3)
        x, number, stages = branch(x, "features.{}", *stem), len(stem), []
        for blocks in _STAGES:
            for function in blocks:
                x, number = Block(function, name=f"features.{number}")(x), number + 1
            stages.append(x)
        return tuple(stages)
