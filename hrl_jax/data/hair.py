"""Hair removal in three steps (Xie et al. 2009): closing top-hat, long shapes, inpainting.

`hrl export` copies this file, so it imports nothing but NumPy and SciPy. Its results are
cached: raise `decoding.VERSION` when they would change.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

# Lengths are shares of the image's side.
_WIDEST = 1 / 32  # Wider dark marks are never hair.
_STRAIGHT = 1 / 13  # A hair is nearly straight over this length.
_SHORTEST = 1 / 10
_DIRECTIONS = 16
_CONTRAST = 0.04  # The share of light that a hair lacks, beside the skin on both sides.
_UNBROKEN = 0.85  # The share of a segment that must show it: other hairs may cross the rest.

Offsets = Sequence[Sequence[int]]


def remove_hair(pixels: np.ndarray) -> np.ndarray:
    """A uint8 RGB image with its dark hairs painted over. No other pixel changes."""
    return inpaint(pixels, find_hair(pixels))


def find_hair(pixels: np.ndarray) -> np.ndarray:
    side = max(pixels.shape[:2])
    # Hair is dark in red light and blood is not, so vessels stay.
    darkness = top_hat(pixels[..., 0], _radius(side * _WIDEST, least=2))
    shapes, _ = ndimage.label(_straight_ridges(darkness, side), np.ones((3, 3)))
    boxes = ndimage.find_objects(shapes)
    lengths = np.array([0, *(np.hypot(y.stop - y.start, x.stop - x.start) for y, x in boxes)])
    return _square(np.maximum, (lengths >= side * _SHORTEST)[shapes], 1)  # With blurred edges.


def top_hat(grey: np.ndarray, radius: int) -> np.ndarray:
    """The share of light that a pixel lacks, beside the closing by a square of this radius."""
    closed = _square(np.minimum, _square(np.maximum, grey, radius), radius).astype(np.float32)
    return (closed - grey) / (closed + 32)  # In near black, noise would pass for contrast.


def inpaint(pixels: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Solves Laplace's equation: each pixel of the holes becomes the mean of its neighbours."""
    rows, columns = np.nonzero(holes)
    count = len(rows)
    if count in (0, holes.size):
        return pixels
    own = np.arange(count)
    numbers = np.full(holes.shape, -1)
    numbers[rows, columns] = own
    # Beyond the edge a pixel is its own neighbour, which cancels.
    near_rows = np.clip(rows + np.array([[-1], [1], [0], [0]]), 0, holes.shape[0] - 1)
    near_columns = np.clip(columns + np.array([[0], [0], [-1], [1]]), 0, holes.shape[1] - 1)
    near = numbers[near_rows, near_columns]
    unknown = near >= 0
    known = (pixels[near_rows, near_columns] * ~unknown[..., None]).sum(0, dtype=float)
    places = np.append(own, unknown.nonzero()[1]), np.append(own, near[unknown])
    values = np.append(np.full(count, 4.0), np.full(unknown.sum(), -1.0))
    laplacian = sparse.csc_array((values, places), (count, count))
    # The matrix needs no pivoting, and thin holes leave no dense blocks to look for.
    factors = splu(laplacian, "MMD_AT_PLUS_A", 0, 1, 1, {"SymmetricMode": True})
    filled = pixels.copy()
    filled[rows, columns] = factors.solve(known).round()
    return filled


def _radius(length: float, least: int) -> int:
    return max(least, round((length - 1) / 2))


def _straight_ridges(darkness: np.ndarray, side: int) -> np.ndarray:
    """Line segments that are darker than both their sides. Dots, blots and meshes hold few."""
    aside, reach = _radius(side * _WIDEST, least=2), _radius(side * _STRAIGHT, least=4)
    levels, ridges = (255 * darkness).astype(np.int16), np.zeros(darkness.shape, bool)
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        sides = _over(np.maximum, levels, _line([-aside, aside], angle + np.pi / 2))
        is_ridge = levels - sides > round(255 * _CONTRAST)
        segment = _line(range(-reach, reach + 1), angle)
        counts = _over(np.add, is_ridge.astype(np.int16), segment)
        ridges |= _over(np.maximum, counts >= _UNBROKEN * len(segment), segment)
    # A segment may graze a hair, which is then taken in its whole width.
    return _square(np.maximum, ridges, 1) & (darkness > _CONTRAST)


def _line(distances: Sequence[int], angle: float) -> Offsets:
    return np.outer(distances, [np.sin(angle), np.cos(angle)]).round().astype(int).tolist()


def _square(extreme: Callable, image: np.ndarray, radius: int) -> np.ndarray:
    steps = range(-radius, radius + 1)
    return _over(extreme, _over(extreme, image, [(i, 0) for i in steps]), [(0, i) for i in steps])


def _over(combine: Callable, image: np.ndarray, offsets: Offsets) -> np.ndarray:
    """Combines shifted copies, which is many times faster than SciPy's morphology."""
    margin, (height, width) = int(np.abs(offsets).max()), image.shape
    padded = np.pad(image, margin, "edge")
    copies = (padded[margin + y :][:height, margin + x :][:, :width] for y, x in offsets)
    return functools.reduce(combine, copies)
