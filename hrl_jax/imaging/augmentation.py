"""Random changes of geometry and colour, with one resampling, inside the training step."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from hrl_jax.imaging.gabor import LUMA

DRAWS = 12  # Uniform numbers that one image's augmentation takes.

_RGB_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@dataclass(frozen=True)
class Augmentation:
    """How far each change may go. The defaults change nothing."""

    smallest_area: float = 1.0  # Of the crop, as a share of the image.
    aspect: float = 1.0  # The crop's greatest ratio of sides.
    rotation: float = 0.0  # Degrees, either way.
    flip_horizontal: bool = False
    flip_vertical: bool = False
    transpose: bool = False  # With both flips, all eight symmetries of the square.
    brightness: float = 0.0  # These three scale by a factor within 1 ± the value.
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0  # Turns of the colour wheel, either way.
    largest_area: float = 1.0  # Above 1, the image may also shrink.
    shift: float = 0.0  # How far the crop may leave the image, as a share of its side.
    shear: float = 0.0  # Degrees, either way.
    inscribe: bool = False  # Keep only the largest upright square inside the rotated image.
    window: float = 1.0  # The result is a random window with this share of the side, not enlarged.

    def output_size(self, size: int) -> int:
        return round(size * self.window)

    def __call__(
        self, images: UInt8[Array, "batch size size 3"], draws: Float[Array, "batch draws"]
    ) -> Float[Array, "batch side side 3"]:
        """The changed images, as a function of `draws` in [0, 1) alone."""
        signed = 2 * draws.T - 1
        side = self.output_size(images.shape[1])
        moved = _resample(images, *self._geometry(signed[:8], side / images.shape[1]), side)
        return self._recolour(moved, signed[8:])

    def _geometry(
        self, signed: Array, window: float
    ) -> tuple[Float[Array, "batch 2 2"], Float[Array, "batch 2"]]:
        """The affine map from output to input (y, x), where the image spans −1 to 1."""
        area, aspect, angle, down, right, vertical, horizontal, transpose = signed
        angle *= math.radians(self.rotation)
        side = jnp.sqrt(
            self.largest_area - (self.largest_area - self.smallest_area) * (area + 1) / 2
        )
        stretch = jnp.exp(aspect * math.log(self.aspect) / 2)
        extent = jnp.minimum(
            jnp.stack([side / stretch, side * stretch], 1), max(1, self.largest_area**0.5)
        )
        extent *= window
        centre = (jnp.maximum(1 - extent, 0) + 2 * self.shift) * jnp.stack([down, right], 1)
        flips = [self.flip_vertical & (vertical > 0), self.flip_horizontal & (horizontal > 0)]
        linear = _rotation(angle)
        if self.inscribe:
            linear /= (jnp.abs(jnp.cos(angle)) + jnp.abs(jnp.sin(angle)))[:, None, None]
        if self.shear:
            # Transposing takes only its draw's sign, which leaves the magnitude free for this.
            slope = jnp.tan((2 * jnp.abs(transpose) - 1) * math.radians(self.shear))
            linear = linear.at[:, :, 0].add(slope[:, None] * linear[:, :, 1])
        linear *= extent[:, None, :]
        linear *= jnp.where(jnp.stack(flips, 1), -1, 1)[:, None, :]
        swap = self.transpose & (transpose > 0)
        return jnp.where(swap[:, None, None], linear[:, :, ::-1], linear), centre

    def _recolour(self, x: Float[Array, "batch size size 3"], signed: Array) -> Array:
        """All four changes are linear in the colour, so they make one 3×3 matrix an image."""
        if not (self.brightness or self.contrast or self.saturation or self.hue):
            return x
        brightness, contrast, saturation = (
            1 + draw * limit
            for draw, limit in zip(
                signed[:3], (self.brightness, self.contrast, self.saturation), strict=True
            )
        )
        chroma = saturation[:, None, None] * _rotation(signed[3] * self.hue * 2 * math.pi)
        in_yiq = jnp.zeros((len(x), 3, 3)).at[:, 0, 0].set(1).at[:, 1:, 1:].set(chroma)
        with jax.default_matmul_precision("highest"):
            matrix = np.linalg.inv(_RGB_TO_YIQ) @ in_yiq @ _RGB_TO_YIQ
            grey = x.reshape(len(x), -1) @ np.tile(LUMA, x[0].size // 3) / (x[0].size // 3)
        matrix *= (brightness * contrast)[:, None, None]
        offset = (brightness * (1 - contrast) * grey)[:, None, None, None]
        mixed = sum(x[..., c, None] * matrix[:, None, None, :, c] for c in range(3))
        return jnp.clip(mixed + offset, 0, 255)


def _rotation(angle: Float[Array, " batch"]) -> Float[Array, "batch 2 2"]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)


def _resample(
    images: UInt8[Array, "batch size size 3"],
    linear: Float[Array, "batch 2 2"],
    centre: Float[Array, "batch 2"],
    side: int,
) -> Float[Array, "batch side side 3"]:
    """Bilinear, and mirrored beyond the edges."""
    batch, size = images.shape[:2]
    grid = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1

    def locate(axis: int) -> Array:
        at = linear[:, axis, :, None, None]
        position = at[:, 0] * grid[:, None] + at[:, 1] * grid + centre[:, axis, None, None]
        mirrored = 1 - jnp.abs(position + 1 - 4 * jnp.floor((position + 1) / 4) - 2)
        return jnp.clip((mirrored + 1) * (size / 2) - 0.5, 0, size - 1)

    def split(pixel: Array) -> tuple[Array, Array]:
        first = jnp.minimum(jnp.floor(pixel), size - 2)
        return first.astype(jnp.int32), (pixel - first)[..., None]

    # Otherwise XLA computes a position for each of its parts, which may round to different pixels.
    (top, down), (left, right) = map(split, jax.lax.optimization_barrier((locate(0), locate(1))))
    # One word a pixel makes each corner a single lookup for all three colours.
    red, green, blue = (images[..., c].astype(jnp.int32) << 8 * c for c in range(3))
    packed = (red + green + blue).reshape(-1)
    corner = (np.arange(batch, dtype=np.int32)[:, None, None] * size + top) * size + left

    def colour(offset: int) -> Array:
        word = packed.at[corner + offset].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return (word[..., None] >> np.int32([0, 8, 16]) & 255).astype(jnp.float32)

    upper = colour(0) * (1 - right) + colour(1) * right
    lower = colour(size) * (1 - right) + colour(size + 1) * right
    return upper * (1 - down) + lower * down
