"""A ResNet with any of the wavelet paper's changes. What stays keeps its name and weights."""

from typing import NamedTuple

from flax import linen as nn

from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import BatchNorm, Conv, Trunk, relu
from hrl_jax.models.resnet import Bottleneck, ResNet
from hrl_jax.models.wavelet import HardSwish, WaveletDown


class Changes(NamedTuple):
    stem: bool = False  # 3×3, wavelets and a separable 7×7, for the 7×7 and the max pooling.
    pooling: bool = False  # Wavelets for the max pooling of the old stem.
    strides: bool = False  # Wavelets for the blocks' strides.
    order: bool = False  # A block begins with its activation, and has none after its first layer.
    hard_swish: bool = False

    def activate(self, x: Images, name: str) -> Images:
        return HardSwish(name=name)(x) if self.hard_swish else relu(x)


# By the ending of the model's name. The first three are the rows of the paper's table 1.
VARIANTS = {
    "wavelet": Changes(stem=True, strides=True, order=True, hard_swish=True),
    "wavelet_stem": Changes(stem=True),
    "wavelet_block": Changes(strides=True, order=True, hard_swish=True),
    "wavelet_down": Changes(pooling=True, strides=True),
    "hardswish": Changes(hard_swish=True),
}


class Stem(nn.Module):
    changes: Changes

    @nn.compact
    def __call__(self, x: Images) -> Images:
        x = Conv(64, 3, 2, name="conv")(x, BatchNorm(name="bn1"))
        x = WaveletDown(name="down")(self.changes.activate(x, "act"))
        x = Conv(64, 7, groups=64, name="conv_dw")(x)
        return Conv(64, 1, name="conv_pw")(x, BatchNorm(name="bn2"))


class Block(nn.Module):
    layers: tuple[tuple[int, int], ...]  # Each convolution's outputs and window.
    stride: int
    changes: Changes

    @nn.compact
    def __call__(self, x: Images) -> Images:
        changes, last = self.changes, len(self.layers)
        strided = 1 + [window for _, window in self.layers].index(3)
        y = changes.activate(x, "act0") if changes.order else x
        for number, (features, window) in enumerate(self.layers, 1):
            is_bare = changes.order and number == 1
            stride = self.stride if number == strided else 1
            names = f"conv{number}", "" if is_bare else f"bn{number}", "down"
            y = self._convolve(y, features, window, stride, *names)
            if number < last and not is_bare:
                y = changes.activate(y, f"act{number}")
        if self.stride > 1 or x.shape != y.shape:
            names = "downsample.0", "downsample.1", "downsample.down"
            x = self._convolve(x, y.shape[-1], 1, self.stride, *names)
        return x + y if changes.order else changes.activate(x + y, f"act{last}")

    def _convolve(
        self, x: Images, features: int, window: int, stride: int, name: str, norm: str, down: str
    ) -> Images:
        if stride > 1 and self.changes.strides:
            x, stride = WaveletDown(name=down)(x), 1
        conv = Conv(features, window, stride, name=name)
        return conv(x, BatchNorm(name=norm)) if norm else conv(x)


class WaveletResNet(Trunk):
    bottleneck: bool
    depths: tuple[int, ...]
    changes: Changes
    stage_starts = ResNet.stage_starts

    @classmethod
    def like(cls, resnet: ResNet, changes: Changes) -> "WaveletResNet":
        return cls(resnet.block is Bottleneck, resnet.depths, changes)

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x, stages = self._stem(x), []
        for stage, depth in enumerate(self.depths):
            width = 64 << stage
            narrowing = (width, 1), (width, 3), (4 * width, 1)
            layers = narrowing if self.bottleneck else ((width, 3), (width, 3))
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = Block(layers, stride, self.changes, name=f"layer{stage + 1}.{index}")(x)
            stages.append(x)
        # The last block's activation has no next block to move to.
        return (*stages[:-1], self.changes.activate(x, "act2") if self.changes.order else x)

    def _stem(self, x: Images) -> Images:
        changes = self.changes
        if changes.stem:
            x = Stem(changes, name="stem")(x)
            return x if changes.order else changes.activate(x, "act1")
        x = changes.activate(Conv(64, 7, 2, name="conv1")(x, BatchNorm(name="bn1")), "act1")
        return WaveletDown(name="down")(x) if changes.pooling else max_pool(x, 3, 2, 1)
