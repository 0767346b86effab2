"""ResNet (He et al. 2016), with the stride in the bottleneck's 3×3 convolution, as in timm."""

from flax import linen as nn

from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import BatchNorm, Conv, Trunk, relu


def _shortcut(x: Images, features: int, stride: int) -> Images:
    if stride == 1 and x.shape[-1] == features:
        return x
    return Conv(features, 1, stride, name="downsample.0")(x, BatchNorm(name="downsample.1"))


class Basic(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = relu(Conv(self.width, 3, self.stride, name="conv1")(x, BatchNorm(name="bn1")))
        y = Conv(self.width, 3, name="conv2")(y, BatchNorm(name="bn2"))
        return relu(y + _shortcut(x, self.width, self.stride))


class Bottleneck(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = relu(Conv(self.width, 1, name="conv1")(x, BatchNorm(name="bn1")))
        y = relu(Conv(self.width, 3, self.stride, name="conv2")(y, BatchNorm(name="bn2")))
        y = Conv(4 * self.width, 1, name="conv3")(y, BatchNorm(name="bn3"))
        return relu(y + _shortcut(x, 4 * self.width, self.stride))


class ResNet(Trunk):
    block: type[Basic | Bottleneck]
    depths: tuple[int, ...]
    stage_starts = ("layer1", "layer2", "layer3", "layer4")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        # ReLU commutes with the maximum, and after it has a quarter of the pixels to visit.
        x = relu(max_pool(Conv(64, 7, 2, name="conv1")(x, BatchNorm(name="bn1")), 3, 2, 1))
        stages = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = self.block(64 << stage, stride, name=f"layer{stage + 1}.{index}")(x)
            stages.append(x)
        return tuple(stages)
