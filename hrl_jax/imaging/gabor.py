"""Texture features from a bank of Gabor filters, equations 7 and 8 of the HRL paper."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Real

LUMA = np.float32([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class GaborBank:
    """One filter for each wavelength and orientation. The defaults are the paper's."""

    size: int = 7
    wavelengths: tuple[float, ...] = (math.pi / 2,)  # In pixels.
    orientations: int = 8
    sigma: float = 1.0
    gamma: float = 0.5
    phase: float = 0.0
    grid: int = 4  # Each response is pooled over grid × grid cells.

    def kernels(self) -> Float[np.ndarray, "filters size size"]:
        """exp(−(x′² + γ²y′²) / 2σ²) · cos(2πx′/λ + φ), with x′ and y′ turned by θ = kπ/n."""
        y, x = np.indices((self.size, self.size)) - (self.size - 1) / 2
        theta = (np.arange(self.orientations) * np.pi / self.orientations)[:, None, None]
        along, across = x * np.cos(theta) + y * np.sin(theta), y * np.cos(theta) - x * np.sin(theta)
        envelope = np.exp(-(along**2 + (self.gamma * across) ** 2) / (2 * self.sigma**2))
        waves = [np.cos(2 * np.pi * along / length + self.phase) for length in self.wavelengths]
        return np.concatenate([envelope * wave for wave in waves], dtype=np.float32)

    def responses(
        self, pixels: Real[Array, "batch height width 3"]
    ) -> Float[Array, "batch height width filters"]:
        """The grey image, from 0 to 1 and mirrored at its edges, convolved with each filter."""
        grey = sum(pixels[..., c].astype(jnp.float32) * (LUMA[c] / 255) for c in range(3))
        margin = (self.size // 2, (self.size - 1) // 2)
        padded = jnp.pad(grey, ((0, 0), margin, margin), "reflect")[..., None]

        def convolve(kernel: Float[Array, "size size"]) -> Array:
            return lax.conv_general_dilated(
                padded,
                kernel[::-1, ::-1, None, None],
                (1, 1),
                "VALID",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                precision="highest",
            )[..., 0]

        # vmap makes the filters the output channels of a single convolution.
        return jax.vmap(convolve, out_axes=-1)(jnp.asarray(self.kernels()))

    def __call__(self, pixels: Real[Array, "batch height width 3"]) -> Float[Array, "batch n"]:
        """The mean, then the deviation, of each response's magnitude in each cell."""
        magnitude = jnp.abs(self.responses(pixels))
        rows, columns = (_cell_averages(length, self.grid) for length in magnitude.shape[1:3])

        def cell_means(x: Array) -> Array:
            bands = jnp.matmul(rows, x.reshape(*x.shape[:2], -1), precision="highest")
            bands = bands.reshape(len(x), self.grid, *x.shape[2:])
            return jnp.matmul(columns, bands, precision="highest").reshape(len(x), -1)

        mean = cell_means(magnitude)
        deviation = jnp.sqrt(jnp.maximum(cell_means(magnitude**2) - mean**2, 0))
        return jnp.concatenate([mean, deviation], 1)


def _cell_averages(length: int, cells: int) -> Float[np.ndarray, "cells length"]:
    member = np.arange(length) * cells // length == np.arange(cells)[:, None]
    return (member / member.sum(1, keepdims=True)).astype(np.float32)
