"""Spots that can be found again after an image is zoomed, turned, mirrored or re-lit.

Spots are peaks of the Hessian determinant over position and scale (Lindeberg 1998). Each is
described by angular harmonics of the gradients around it, so that turning the image only shifts
phases and mirroring it only conjugates them.

This is NumPy in float32 on the CPU: splits rest on it, and must not change with the accelerator.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int, Int8, UInt8

SPOTS_PER_OCTAVE = (56, 52, 20)
DESCRIPTOR_LENGTH = 127  # The Euclidean length of a descriptor, which fills an int8.

_LEVELS_PER_OCTAVE = 3
_SIGMAS = (2 ** (np.arange(_LEVELS_PER_OCTAVE + 2) / _LEVELS_PER_OCTAVE)).astype(np.float32)
_CENTRE_WIDTH = 0.2  # Lesions sit in the middle; rulers, labels and the lens's rim do not.
_MARGIN = 0.1  # Of the width, in which no spot is sought.
_GAUSSIAN_REACH, _STRIP = 4, 32
_PATCH_RADIUS = 7.0  # In units of the spot's scale.
_RINGS, _ANGLES, _BANDS = 6, 24, 3
# For each harmonic of the gradient's direction: its weight, and the harmonics of position kept.
_HARMONICS = ((1.0, range(1, 3)), (1.0, range(-3, 4)), (0.8, range(-3, 4)))
_DIRECTION_SMOOTHING = (1.0, 0.8, 0.5, 0.25)


class Keypoints(NamedTuple):
    """Places are x + iy from the centre, in image widths. A missing spot is all zeros."""

    places: Complex[np.ndarray, "images spots"]
    frames: Complex[np.ndarray, "images spots"]  # Scale times exp(i * direction).
    # A half that mirroring keeps, and a half that it negates.
    descriptors: Int8[np.ndarray, "images spots 2 features"]

    def take(self, rows: np.ndarray) -> "Keypoints":
        return Keypoints(*(part[rows] for part in self))


def find_keypoints(pixels: UInt8[np.ndarray, "images size size 3"]) -> Keypoints:
    base = log_grey(pixels)
    base_sigma: float | np.float32 = 0.6
    found = []
    for count in SPOTS_PER_OCTAVE:
        size = base.shape[-1]
        levels = np.stack([blur(base, np.sqrt(s**2 - base_sigma**2)) for s in _SIGMAS], axis=1)
        level, places, scales = _strongest_spots(levels, count)
        patches = _polar_patches(levels, level - 1, places, scales)
        found.append((patches, (places + (0.5 + 0.5j)) / size - (0.5 + 0.5j), scales / size))
        rows = levels[:, _LEVELS_PER_OCTAVE, ::2] + levels[:, _LEVELS_PER_OCTAVE, 1::2]
        base, base_sigma = (rows[..., ::2] + rows[..., 1::2]) / 4, _SIGMAS[0]
    patches, places, scales = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    directions, descriptors = _describe(patches)
    descriptors[scales == 0] = 0
    return Keypoints(places, scales * directions, descriptors)


def log_grey(pixels: UInt8[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    """Brightness on a scale where exposure is an offset. The floor keeps noise in black small."""
    total = pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]
    return np.log(total / 3 + 32)


def blur(
    images: Float[np.ndarray, "*batch size size"], sigma: float | np.float32
) -> Float[np.ndarray, "*batch size size"]:
    if sigma == 0:
        return images
    matrix = _gaussian_matrix(images.shape[-1], float(sigma))
    # The matrix is banded, so each strip of the result needs only a strip of the image.
    reach = int(np.ceil(_GAUSSIAN_REACH * sigma))
    strips = [
        (slice(start, start + _STRIP), slice(max(start - reach, 0), start + _STRIP + reach))
        for start in range(0, len(matrix), _STRIP)
    ]
    down, result = np.empty_like(images), np.empty_like(images)
    for out, used in strips:
        np.matmul(matrix[out, used], images[..., used, :], out=down[..., out, :])
    for out, used in strips:
        np.matmul(down[..., used], matrix[out, used].T.copy(), out=result[..., out])
    return result


def sample(
    planes: Float[np.ndarray, "*planes size size"],
    plane: Int[np.ndarray, "*#shape"],
    places: Complex[np.ndarray, "*shape"],
) -> Float[np.ndarray, "*shape"]:
    """Bilinear values at x + iy in pixels, from the planes numbered in reading order."""
    size, flat = planes.shape[-1], planes.ravel()
    x, y = (np.clip(part, 0, size - 1.001) for part in (places.real, places.imag))
    left, top = np.floor(x), np.floor(y)
    index = plane * size**2 + (top * size + left).astype(np.intp)
    x, y = x - left, y - top
    upper, lower = flat.take(index), flat[size:].take(index)
    upper += x * (flat[1:].take(index) - upper)
    lower += x * (flat[size + 1 :].take(index) - lower)
    return upper + y * (lower - upper)


@cache
def _gaussian_matrix(size: int, sigma: float) -> Float[np.ndarray, "size size"]:
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) / sigma
    weights = np.where(distance < _GAUSSIAN_REACH, np.exp(-0.5 * distance**2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _hessian_determinant(
    levels: Float[np.ndarray, "images levels size size"],
) -> Float[np.ndarray, "images levels size-2 size-2"]:
    across, down = np.diff(levels, axis=-1), np.diff(levels, axis=-2)
    response = np.diff(across[..., 1:-1, :], axis=-1) * np.diff(down[..., 1:-1], axis=-2)
    slope = across[..., 1:] + across[..., :-1]
    response -= np.square(slope[..., 2:, :] - slope[..., :-2, :]) / 16
    response *= _SIGMAS[:, None, None] ** 4
    return response


def _strongest_spots(
    levels: Float[np.ndarray, "images levels size size"], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each spot's level, and its place and scale in pixels. Scale 0 marks a missing spot."""
    size = levels.shape[-1]
    margin = max(round(_MARGIN * size) - 2, 0)  # The differences and the peak test take two more.
    middle = slice(margin, size - margin)
    response = _hessian_determinant(levels[..., middle, middle])
    around = np.maximum(np.maximum(response[:, :-2], response[:, 2:]), response[:, 1:-1])
    around = np.maximum(np.maximum(around[:, :, :-2], around[:, :, 2:]), around[:, :, 1:-1])
    around = np.maximum(np.maximum(around[..., :-2], around[..., 2:]), around[..., 1:-1])
    inner = response[:, 1:-1, 1:-1, 1:-1]
    is_peak = (inner == around) & (inner > 1e-8)  # Above the rounding noise of a flat area.
    image, *corner = np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)
    peaks = np.stack([image, *(index + 1 for index in corner)])

    off_centre = np.square((peaks[2:] + margin + 1.5) / size - 0.5).sum(axis=0)
    strength = response[*peaks] * np.exp(-off_centre / _CENTRE_WIDTH**2)
    peaks = peaks[:, np.lexsort((-strength, image))]
    rank = np.arange(len(image)) - np.searchsorted(image, image)
    peaks, slots = peaks[:, rank < count], (image[rank < count], rank[rank < count])

    def refined(axis: int) -> np.ndarray:
        """The top of the parabola through a peak and its two neighbours."""
        step = np.eye(4, dtype=int)[axis, :, None]
        before, at, after = (response[*(peaks + k * step)] for k in (-1, 0, 1))
        return peaks[axis] + (before - after) / (2 * np.minimum(before + after - 2 * at, -1e-20))

    shape = (len(levels), count)
    level = np.ones(shape, int)
    places, scales = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
    level[slots] = peaks[1]
    places[slots] = refined(3) + 1j * refined(2) + (margin + 1) * (1 + 1j)
    scales[slots] = 2 ** (refined(1) / _LEVELS_PER_OCTAVE)
    return level, places, scales


def _polar_patches(
    levels: np.ndarray, level: np.ndarray, places: np.ndarray, scales: np.ndarray
) -> Float[np.ndarray, "images spots rings+2 angles"]:
    """One ring more on either side, for the radial differences."""
    radii = (np.arange(_RINGS + 2) - 0.5) * _PATCH_RADIUS / _RINGS
    grid = (radii[:, None] * _turns(_ANGLES)).astype(np.complex64)
    plane = level + np.arange(len(levels))[:, None] * levels.shape[1]
    plane, places, scales = (part[..., None, None] for part in (plane, places, scales))
    return sample(levels, plane, places + scales * grid)


def _turns(count: int) -> Complex[np.ndarray, " count"]:
    return np.exp(2j * np.pi * np.arange(count) / count).astype(np.complex64)


def _describe(
    patches: Float[np.ndarray, "images spots rings+2 angles"],
) -> tuple[Complex[np.ndarray, "images spots"], Int8[np.ndarray, "images spots 2 features"]]:
    radii = (np.arange(_RINGS, dtype=np.float32)[:, None] + 0.5) / _RINGS
    rings = patches[..., 1:-1, :]
    gradient: np.ndarray = np.empty(rings.shape, np.complex64)  # Outwards + i * along the ring.
    gradient.real = patches[..., 2:, :] - patches[..., :-2, :]
    gradient.imag = np.roll(rings, -1, axis=-1) - np.roll(rings, 1, axis=-1)
    gradient.imag *= _ANGLES / (2 * np.pi * _RINGS * radii)
    gradient = gradient.reshape(-1, _RINGS * _ANGLES)
    magnitude = np.abs(gradient) + 1e-9
    unit = gradient * (1 / magnitude)
    direction = _commonest_direction(unit, magnitude, radii)

    centres = (np.arange(_BANDS) + 0.6) / _BANDS
    bands = np.exp(-0.5 * ((radii - centres) * _BANDS / 0.45) ** 2) * np.sqrt(radii)
    bands /= bands.sum(axis=0)
    field = np.sqrt(magnitude).astype(np.complex64)  # The root keeps one hair from dominating.
    parts = []
    for weight, harmonics in _HARMONICS:
        orders = np.array(harmonics)
        basis = weight * np.kron(bands, _turns(_ANGLES)[:, None] ** -orders)
        upright = np.tile(direction[:, None] ** orders.astype(np.float32), _BANDS)
        parts.append(field @ basis.astype(np.complex64) * upright)
        field *= unit
    features = np.concatenate(parts, axis=-1)
    features *= DESCRIPTOR_LENGTH / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12)
    halves = np.rint(np.stack([features.real, features.imag], axis=1)).astype(np.int8)
    shape = patches.shape[:2]
    return direction.reshape(shape), halves.reshape(*shape, 2, -1)


def _commonest_direction(
    unit: Complex[np.ndarray, "spots samples"],
    magnitude: Float[np.ndarray, "spots samples"],
    radii: Float[np.ndarray, "rings 1"],
) -> Complex[np.ndarray, " spots"]:
    """The peak of the smoothed histogram of gradient directions, from its Fourier series."""
    window = np.repeat(radii * np.exp(-2 * radii**2), _ANGLES).astype(np.complex64)
    in_image = unit * np.tile(_turns(_ANGLES), _RINGS)
    candidates = _turns(72)
    term = magnitude.astype(np.complex64)
    histogram = np.zeros((len(unit), len(candidates)), np.float32)
    for order, weight in enumerate(_DIRECTION_SMOOTHING, start=1):
        term *= in_image
        histogram += weight * np.outer(term @ window, candidates**-order).real
    return candidates[histogram.argmax(axis=-1)]
