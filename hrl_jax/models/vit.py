"""DINOv2's vision transformer (Oquab et al. 2024), at any image size.

The classifier sees the class token. The last block can change nothing else that matters, so it
belongs to `pool`, and the last stage is what that block attends to: Grad-CAM needs a gradient.
"""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from hrl_jax.models.kernels.channels import scale_channels
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Conv, Layer, LayerNorm, Linear, Mlp, Trunk

Tokens = Float[Array, "batch tokens width"]

_PATCH, _TRAINED_GRID, _HEAD_WIDTH = 14, 37, 64


class LayerScale(Layer):
    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        return scale_channels(x, self.weight("gamma", x.shape[-1]))


def _normalised(x: Tokens, block: int) -> Tokens:
    return LayerNorm(name=f"blocks.{block}.norm1")(x)


def _block(x: Tokens, normalised: Tokens, block: int) -> Tokens:
    """Updates `x`, which may be just the first few of the tokens that it attends to."""
    name, (batch, count, width) = f"blocks.{block}", normalised.shape
    projected = Linear(3 * width, name=f"{name}.attn.qkv")(normalised)
    queries, keys, values = jnp.unstack(projected.reshape(batch, count, 3, -1, _HEAD_WIDTH), axis=2)
    y = jax.nn.dot_product_attention(queries[:, : x.shape[1]], keys, values).reshape(x.shape)
    x += LayerScale(name=f"{name}.ls1")(Linear(width, name=f"{name}.attn.proj")(y))
    y = Mlp(name=f"{name}.mlp")(LayerNorm(name=f"{name}.norm2")(x))
    return x + LayerScale(name=f"{name}.ls2")(y)


class ViT(Trunk):
    width: int
    depth: int

    @property
    def stage_starts(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"blocks.{block}." for block in range(0, self.depth, self.depth // 4))

    @nn.compact
    def stages(self, x: Images) -> tuple[Images, ...]:
        """The class token as a map of one pixel, and then the patches after each quarter."""
        embed = Conv(self.width, _PATCH, _PATCH, padded=False, bias=True, name="patch_embed.proj")
        patches = embed(x)
        tokens, last, stages = self._tokens(patches), self.depth - 1, []
        for block in range(last):
            tokens = _block(tokens, _normalised(tokens, block), block)
            if (block + 1) % (self.depth // 4) == 0:
                stages.append(tokens[:, 1:].reshape(patches.shape))
        attended = _normalised(tokens[:, 1:], last).reshape(patches.shape)
        return (tokens[:, None, :1], *stages, attended)

    @nn.compact
    def pool(self, stages: tuple[Images, ...]) -> Float[Array, "batch features"]:
        token, last = stages[0][:, 0], self.depth - 1
        patches = stages[-1].reshape(len(token), -1, self.width)
        token = _block(token, jnp.concatenate([_normalised(token, last), patches], 1), last)
        return LayerNorm(name="norm")(token[:, 0]).astype(jnp.float32)

    def _tokens(self, patches: Images) -> Tokens:
        positions = self.weight("pos_embed", 1, 1 + _TRAINED_GRID**2, self.width)
        token = self.weight("cls_token", 1, 1, self.width) + positions[:, :1]
        grid = positions[0, 1:].reshape(_TRAINED_GRID, _TRAINED_GRID, self.width)
        placed = patches + jax.image.resize(grid, patches.shape[1:], "cubic", antialias=True)
        rows = token.repeat(len(patches), 0), placed.reshape(len(patches), -1, self.width)
        return jnp.concatenate(rows, 1).astype(patches.dtype)
