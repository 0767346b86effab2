"""MobileNet-V2 (Sandler et al. 2018) and EfficientNet (Tan and Le 2019): inverted residuals."""

from collections.abc import Callable
from typing import NamedTuple

from flax import linen as nn
from jaxtyping import Array

from hrl_jax.models.kernels.activations import relu6, silu
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import BatchNorm, Conv, SqueezeExcite, Trunk


class Group(NamedTuple):
    features: int
    depth: int
    stride: int
    window: int = 3
    expansion: int = 6


class Block(nn.Module):
    group: Group
    stride: int
    activation: Callable[[Array], Array]
    gated: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        norms = (BatchNorm(name=f"bn{number}") for number in (1, 2, 3))
        y, width, expands = x, x.shape[-1] * self.group.expansion, self.group.expansion > 1
        if expands:
            y = self.activation(Conv(width, 1, name="conv_pw")(y, next(norms)))
        depthwise = Conv(width, self.group.window, self.stride, groups=width, name="conv_dw")
        y = self.activation(depthwise(y, next(norms)))
        if self.gated:
            names = "conv_reduce", "conv_expand"
            y = SqueezeExcite(x.shape[-1] // 4, self.activation, names, name="se")(y)
        y = Conv(self.group.features, 1, name="conv_pwl" if expands else "conv_pw")(y, next(norms))
        return x + y if self.stride == 1 and x.shape == y.shape else y


class EfficientNet(Trunk):
    groups: tuple[Group, ...]
    activation: Callable[[Array], Array]
    gated: bool

    @property
    def stage_starts(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"blocks.{i}." for i, group in enumerate(self.groups) if group.stride > 1)

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x = self.activation(Conv(32, 3, 2, name="conv_stem")(x, BatchNorm(name="bn1")))
        before_strides = []
        for number, group in enumerate(self.groups):
            if group.stride > 1:
                before_strides.append(x)
            for index in range(group.depth):
                stride, name = 1 if index else group.stride, f"blocks.{number}.{index}"
                x = Block(group, stride, self.activation, self.gated, name=name)(x)
        x = self.activation(Conv(1280, 1, name="conv_head")(x, BatchNorm(name="bn2")))
        return (*before_strides[1:], x)


MOBILENET_V2 = EfficientNet(
    (
        Group(16, 1, 1, expansion=1),
        Group(24, 2, 2),
        Group(32, 3, 2),
        Group(64, 4, 2),
        Group(96, 3, 1),
        Group(160, 3, 2),
        Group(320, 1, 1),
    ),
    relu6,
    gated=False,
)
EFFICIENTNET_B0 = EfficientNet(
    (
        Group(16, 1, 1, expansion=1),
        Group(24, 2, 2),
        Group(40, 2, 2, window=5),
        Group(80, 3, 2),
        Group(112, 3, 1, window=5),
        Group(192, 4, 2, window=5),
        Group(320, 1, 1),
    ),
    silu,
    gated=True,
)
