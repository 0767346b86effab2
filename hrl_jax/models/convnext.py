"""ConvNeXt (Liu et al. 2022), without stochastic depth."""

from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.channels import scale_channels
from hrl_jax.models.kernels.pooling import spatial_mean
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Conv, Layer, LayerNorm, Mlp, Trunk


class Block(Layer):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        width = x.shape[-1]
        y = Conv(width, 7, groups=width, bias=True, name="conv_dw")(x)
        y = Mlp(name="mlp")(LayerNorm(name="norm")(y))
        return x + scale_channels(y, self.weight("gamma", width))


class ConvNeXt(Trunk):
    width: int
    depths: tuple[int, ...]
    stage_starts = ("stages.0", "stages.1", "stages.2", "stages.3")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x = Conv(self.width, 4, 4, padded=False, bias=True, name="stem.0")(x)
        x, stages = LayerNorm(name="stem.1")(x), []
        for stage, depth in enumerate(self.depths):
            if stage:
                name = f"stages.{stage}.downsample"
                x = LayerNorm(name=f"{name}.0")(x)
                x = Conv(self.width << stage, 2, 2, padded=False, bias=True, name=f"{name}.1")(x)
            for index in range(depth):
                x = Block(name=f"stages.{stage}.blocks.{index}")(x)
            stages.append(x)
        return tuple(stages)

    @nn.compact
    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        return LayerNorm(name="head.norm")(spatial_mean(stages[-1]))
