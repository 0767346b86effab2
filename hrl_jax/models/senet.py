"""SENet (Hu et al. 2018): a deep stem, grouped convolutions, and a gate on every block."""

from flax import linen as nn

from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images, settled
from hrl_jax.models.layers import BatchNorm, Conv, SqueezeExcite, Trunk, relu


class Block(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = relu(Conv(self.width // 2, 1, name="conv1")(x, BatchNorm(name="bn1")))
        grouped = Conv(self.width, 3, self.stride, groups=64, name="conv2")
        y = relu(grouped(y, BatchNorm(name="bn2")))
        y = Conv(self.width, 1, name="conv3")(y, BatchNorm(name="bn3"))
        y = SqueezeExcite(self.width // 16, name="se")(y)
        if x.shape != y.shape:
            shortcut = Conv(
                self.width, 3 if self.stride > 1 else 1, self.stride, name="downsample.0"
            )
            x = shortcut(x, BatchNorm(name="downsample.1"))
        return settled(relu(y + x))


class SENet(Trunk):
    depths: tuple[int, ...]
    stage_starts = ("layer1", "layer2", "layer3", "layer4")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x = relu(Conv(64, 3, 2, name="conv1.0")(x, BatchNorm(name="conv1.1")))
        x = relu(Conv(64, 3, name="conv1.3")(x, BatchNorm(name="conv1.4")))
        x = relu(max_pool(Conv(128, 3, name="conv1.6")(x, BatchNorm(name="bn1")), 3, 2, 1))
        stages = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = Block(256 << stage, stride, name=f"layer{stage + 1}.{index}")(x)
            stages.append(x)
        return tuple(stages)
