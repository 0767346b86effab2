"""GoogLeNet (Szegedy et al. 2015) as in torchvision: with BatchNorm, and 3×3 for its 5×5."""

import jax.numpy as jnp
from flax import linen as nn

from hrl_jax.models.inception import Step, branch, joined
from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.windows import Images, pad
from hrl_jax.models.layers import Trunk

# The widths of each block's convolutions, branch by branch.
_STAGES = {
    3: ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    4: (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    5: ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
}


def _halved(x: Images, window: int) -> Images:
    """The last window may hang over the edge."""
    rows, columns = ((0, (size - window) % 2) for size in x.shape[1:3])
    return max_pool(pad(x, (rows, columns), -jnp.inf), window, 2, 0)


class Block(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Images) -> Images:
        direct, first_in, first_out, second_in, second_out, pooled = self.widths
        return joined(
            branch(x, "branch1", Step(direct)),
            branch(x, "branch2.{}", Step(first_in), Step(first_out, 3)),
            branch(x, "branch3.{}", Step(second_in), Step(second_out, 3)),
            branch(max_pool(x, 3, 1, 1), "branch4.1", Step(pooled)),
        )


class GoogLeNet(Trunk):
    stage_starts = ("conv2", "inception3a", "inception4a", "inception5a")

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        x = _halved(branch(x, "conv1", Step(64, 7, 2)), 3)
        stages = [branch(x, "conv{}", Step(64), Step(192, 3), first=2)]
        for stage, blocks in _STAGES.items():
            x = _halved(stages[-1], 2 if stage == 5 else 3)
            for letter, widths in zip("abcde", blocks, strict=False):
                x = Block(widths, name=f"inception{stage}{letter}")(x)
            stages.append(x)
        return tuple(stages)
