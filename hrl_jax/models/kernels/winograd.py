"""3×3 convolution at stride 1 by Winograd's minimal filtering (Lavin and Gray 2016).

A tile of m × m outputs is Aᵀ[(G k Gᵀ) ⊙ (Bᵀ x B)]A, which takes (m + 2)² products in place of
9m². Summed over channels they are (m + 2)² matrix products. Rounding errors grow about tenfold,
which float32 can afford and bfloat16 cannot.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hrl_jax.models.kernels.windows import Images, Kernel, Padding, added, pad, settled

Transformed = Float[Array, "points tiles channels"]

_POINTS = (0, 1, -1, 0.5, -2, -0.5)  # And infinity. These keep the rounding errors least.
_SMALL_MAP = 15  # On larger maps, tiles of 5 ran 1.5 times as long as tiles of 4.
# What transforming one number costs, in multiply-adds of a matrix product.
_INPUT_COST, _OUTPUT_COST, _KERNEL_COST = 120, 50, 80


def best_tile(x: Images, kernel: Kernel, stride: int, padding: Padding, *, backward: bool) -> int:
    """The m that costs least, or 0 if the plain convolution does."""
    if (kernel.shape[:2], stride, x.dtype) != ((3, 3), 1, jnp.float32):
        return 0
    height, width = _output_size(x, padding)
    inputs, outputs = kernel.shape[2:]
    # Nine products and their copies. Plain gradients copy more, and Winograd's share a transform.
    plain = (16 if backward else 10) * len(x) * height * width * inputs * outputs

    def cost(m: int) -> float:
        tiles = len(x) * -(-height // m) * -(-width // m)
        a_tile = inputs * outputs + _INPUT_COST * inputs + _OUTPUT_COST * outputs
        return (m + 2) ** 2 * (tiles * a_tile + _KERNEL_COST * inputs * outputs)

    best = min(range(2, 6 if max(height, width) <= _SMALL_MAP else 5), key=cost)
    return best if cost(best) < plain else 0


def winograd(x: Images, kernel: Kernel, padding: Padding, m: int) -> Images:
    a, g, b = _matrices(m)
    products = _to_tiles(b, x, padding, m) @ _transform_kernel(g, kernel)
    return _from_tiles(a, products, _output_size(x, padding))


def winograd_gradients(
    x: Images, kernel: Kernel, padding: Padding, m: int, dy: Images
) -> tuple[Images, Kernel]:
    """dx is dy convolved with the flipped kernel, and that convolution's tiles give dk too."""
    a, g, b = _matrices(m)
    flipped, ((top, bottom), (left, right)) = g[:, ::-1], padding
    tiles = _to_tiles(b, dy, ((2 - top, 2 - bottom), (2 - left, 2 - right)), m)
    products = jnp.einsum("pto,pio->pti", tiles, _transform_kernel(flipped, kernel))
    sums = jnp.einsum("pti,pto->pio", _to_tiles(a, x, ((0, 0), (0, 0)), m), tiles)
    d_kernel = np.kron(flipped, flipped).T @ sums.reshape(len(sums), -1)
    return _from_tiles(a, products, x.shape[1:3]), d_kernel.reshape(kernel.shape)


def _matrices(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, G and Bᵀ: polynomials are evaluated at the points, multiplied and interpolated."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: m + 1], terms, increasing=True), np.eye(terms)[-1]])

    a, g, b = evaluation(m), evaluation(3), np.linalg.inv(evaluation(m + 2)).T
    return a.astype(np.float32), g.astype(np.float32), b.astype(np.float32)


def _output_size(x: Images, padding: Padding) -> list[int]:
    return [x.shape[1 + axis] + sum(padding[axis]) - 2 for axis in (0, 1)]


def _combine(matrix: np.ndarray, parts: Sequence[Array], axis: int = 0) -> Array:
    """`matrix @ parts` along a new axis, as one vectorised loop with no copy of the parts."""
    shape = (-1, *[1] * (parts[0].ndim - axis))
    terms = zip(matrix.T, parts, strict=True)
    return settled(added(column.reshape(shape) * jnp.expand_dims(p, axis) for column, p in terms))


def _transform_kernel(g: np.ndarray, kernel: Kernel) -> Float[Array, "points inputs outputs"]:
    return (np.kron(g, g) @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def _to_tiles(matrix: np.ndarray, x: Images, padding: Padding, m: int) -> Transformed:
    """Tiles start every m pixels, and are as wide as `matrix` is."""
    span = matrix.shape[1]
    rows, columns = (
        (before, after + -(length + before + after - span) % m)
        for length, (before, after) in zip(x.shape[1:3], padding, strict=True)
    )
    x = settled(pad(x, (rows, columns)))
    # Each pass puts a new axis in front, which moves the rows to where the columns were.
    for _ in range(2):
        starts = x.shape[2] - span + 1
        x = _combine(matrix, [x[:, :, k : k + starts : m] for k in range(span)])
    return x.reshape(len(matrix) ** 2, -1, x.shape[-1])


def _from_tiles(a: np.ndarray, products: Transformed, size: Sequence[int]) -> Images:
    points, m = a.shape
    rows, columns = (-(-length // m) for length in size)
    x = products.reshape(points, points, -1, rows, columns, products.shape[-1])
    x = _combine(a.T, [x[:, j] for j in range(points)], axis=4)
    x = _combine(a.T, list(x.reshape(points, -1, rows, x[0, 0, 0].size)), axis=2)
    return x.reshape(-1, rows * m, columns * m, products.shape[-1])[:, : size[0], : size[1]]
