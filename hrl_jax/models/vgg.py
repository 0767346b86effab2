"""VGG (Simonyan and Zisserman 2015) as in timm, whose two wide layers are convolutions."""

from itertools import accumulate

from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.averaging import adaptive_mean
from hrl_jax.models.kernels.pooling import max_pool, spatial_mean
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Conv, Trunk, relu


class VGG(Trunk):
    depths: tuple[int, ...]  # Convolutions between poolings. The first group is the stem.

    @property
    def first_numbers(self) -> list[int]:
        """timm's numbers count activations and poolings too."""
        return [0, *accumulate(2 * depth + 1 for depth in self.depths[:-1])]

    @property
    def stage_starts(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"features.{number}." for number in self.first_numbers[1:])

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        groups: list[Images] = []
        for group, (first, depth) in enumerate(zip(self.first_numbers, self.depths, strict=True)):
            x = max_pool(x, 2, 2, 0) if group else x
            for number in range(first, first + 2 * depth, 2):
                x = relu(Conv(min(64 << group, 512), 3, bias=True, name=f"features.{number}")(x))
            groups.append(x)
        return tuple(groups[1:])

    @nn.compact
    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        x = max_pool(stages[-1], 2, 2, 0)
        x = adaptive_mean(x, max(x.shape[1], 7), max(x.shape[2], 7))
        x = relu(Conv(4096, 7, padded=False, bias=True, name="pre_logits.fc1")(x))
        return spatial_mean(relu(Conv(4096, 1, bias=True, name="pre_logits.fc2")(x)))
