"""The S-PIL network and its closed-form fit, equations 10 to 13 of the HRL paper.

Images pass through in blocks, so the fit holds only hidden × hidden matrices and a few numbers
an image.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hrl_jax.errors import UserError

_BLOCK = 256
# Candidates for λ, in units of the Gram matrix's mean eigenvalue.
_RELATIVE_RIDGES = np.logspace(-2.5, 2, 10, dtype=np.float32)


@dataclass(frozen=True)
class RidgeOptions:
    hidden: int = 2000  # Sigmoid units. With 0 the standardised inputs are used as they are.
    class_weight_power: float = 0.0  # An image weighs (its class's count)^−power.
    ridge: float = 0.0  # λ. With 0, the one with the least leave-a-group-out error.
    seed: int = 0


class RidgeNetwork(NamedTuple):
    mean: Float[Array, " inputs"]
    deviation: Float[Array, " inputs"]
    projection: Float[Array, "inputs+1 units"]  # W⁰ with its bias last. May have no units.
    output: Float[Array, "hidden+1 classes"]  # W¹ with its bias last.

    def hidden(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch hidden+1"]:
        h = _with_ones((x - self.mean) / self.deviation)
        if not self.projection.size:
            return h
        # Centring the sigmoid only moves the bias, and conditions the Gram matrix far better.
        return _with_ones(jax.nn.sigmoid(_dot(h, self.projection)) - 0.5)

    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch classes"]:
        return _dot(self.hidden(x), self.output)


class RidgeFit(NamedTuple):
    network: RidgeNetwork
    ridge: float
    # Each image's scores, from the network fitted with it, without it, and without its group.
    in_sample: Float[np.ndarray, "images classes"]
    leave_one_out: Float[np.ndarray, "images classes"]
    leave_group_out: Float[np.ndarray, "images classes"]


class _Block(NamedTuple):
    x: Float[Array, "block inputs"]
    targets: Float[Array, "block classes"]
    root_weights: Float[Array, "block 1"]  # 0 on padding.
    groups: Int[Array, " block"]


@jax.jit
def solve_ridge(
    gram: Float[Array, "hidden hidden"], moment: Float[Array, "hidden classes"], ridge: float
) -> Float[Array, "hidden classes"]:
    """Output weights (HᵀH + λI)⁻¹ HᵀO, equation 13 of the HRL paper."""
    with jax.default_matmul_precision("highest"):
        return jnp.linalg.solve(gram + ridge * jnp.eye(len(gram)), moment)


def fit_ridge(
    descriptors: Float[np.ndarray, "images inputs"],
    labels: Int[np.ndarray, " images"],
    classes: int,
    options: RidgeOptions,
    groups: np.ndarray | None = None,
    total: Callable[[Any], Any] = lambda sums: sums,
) -> RidgeFit:
    """`total` adds sums up over hosts, each of which gives its own whole groups of images."""
    counts = total(np.bincount(labels, minlength=classes))
    class_weights = np.maximum(counts, 1.0) ** -options.class_weight_power
    class_weights *= counts.sum() / (class_weights @ counts)
    group_ids = np.arange(len(labels)) if groups is None else np.unique_inverse(groups)[1]
    packed = _pack(group_ids)

    def blocks() -> Iterator[_Block]:
        for rows in packed:
            parts = (
                np.asarray(descriptors[rows], np.float32),
                np.eye(classes, dtype=np.float32)[labels[rows]],
                np.sqrt(class_weights[labels[rows], None], dtype=np.float32),
                group_ids[rows].astype(np.int32),
            )
            padding = (0, _BLOCK - len(rows))
            yield _Block._make(np.pad(p, [padding] + [(0, 0)] * (p.ndim - 1)) for p in parts)

    network = _untrained(descriptors, counts.sum(), classes, options, total)
    width = len(network.output)
    sums = jnp.zeros((width, width)), jnp.zeros((width, classes))
    for block in blocks():
        sums = jax.block_until_ready(_accumulate(sums, network, block))
    gram, moment = total(sums)

    values, vectors = jnp.linalg.eigh(gram)
    ridges = np.float32([options.ridge]) if options.ridge else _RELATIVE_RIDGES * values.mean()
    spectrum = jnp.maximum(values, 0), vectors, _dot(vectors.T, moment)
    scores = np.empty((3, len(ridges), len(labels), classes), np.float32)
    errors = np.zeros(len(ridges), np.float32)
    for rows, block in zip(packed, blocks(), strict=True):
        block_scores, block_errors = _held_out(network, block, ridges, *spectrum)
        scores[:, :, rows] = np.asarray(block_scores)[:, :, : len(rows)]
        errors += block_errors
    best = int(np.argmin(np.nan_to_num(total(errors), nan=np.inf)))
    output = solve_ridge(gram, moment, ridges[best])
    if not np.isfinite(output).all():
        raise UserError("S-PIL's inputs are not all finite numbers. Check the extractor's weights.")
    network = jax.device_get(network._replace(output=output))
    return RidgeFit(network, float(ridges[best]), *scores[:, best].copy())


def class_shares(
    labels: Int[np.ndarray, " images"], classes: int, options: RidgeOptions
) -> Float[np.ndarray, " classes"]:
    """Each class's share of the weight in the solve: the frequencies that the scores assume."""
    counts = np.maximum(np.bincount(labels, minlength=classes), 0.5)
    shares = counts ** (1 - options.class_weight_power)
    return shares / shares.sum()


def _pack(groups: Int[np.ndarray, " images"]) -> list[Int[np.ndarray, " rows"]]:
    """Blocks of whole groups. A group larger than a block is held out a block at a time."""
    order = np.argsort(groups, kind="stable")
    ends = np.cumsum(np.bincount(groups))
    blocks, start = [], 0
    while start < len(order):
        fitting = np.searchsorted(ends, start + _BLOCK, "right")
        end = ends[fitting - 1] if fitting and ends[fitting - 1] > start else start + _BLOCK
        blocks.append(order[start:end])
        start = int(end)
    return blocks


def _untrained(
    descriptors: np.ndarray, count: int, classes: int, options: RidgeOptions, total: Callable
) -> RidgeNetwork:
    """Without standardised inputs and W⁰ scaled by 1/√d, the sigmoids would saturate."""
    inputs = descriptors.shape[1]

    def mean_of(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sums = np.zeros(inputs)
        for start in range(0, len(descriptors), _BLOCK):
            sums += term(descriptors[start : start + _BLOCK]).sum(0, np.float64)
        return total((sums / count).astype(np.float32))

    mean = mean_of(lambda x: x)
    deviation = np.sqrt(mean_of(lambda x: np.square(x - mean)))
    # A column that is constant here, up to rounding, must not blow up on a new image.
    varies = deviation > 1e-5 * np.abs(mean) + 1e-20
    deviation = np.where(varies, deviation, np.inf).astype(np.float32)
    uniform = np.random.default_rng(options.seed).random((inputs + 1, options.hidden), np.float32)
    projection = (2 * uniform - 1) * np.float32(math.sqrt(3 / inputs))
    output = np.zeros(((options.hidden or inputs) + 1, classes), np.float32)
    return RidgeNetwork(*jax.device_put((mean, deviation, projection, output)))


@jax.jit(donate_argnums=0)
def _accumulate(sums: tuple[Array, Array], network: RidgeNetwork, block: _Block) -> tuple:
    h = network.hidden(block.x) * block.root_weights
    return sums[0] + _dot(h.T, h), sums[1] + _dot(h.T, block.targets * block.root_weights)


@jax.jit
def _held_out(
    network: RidgeNetwork,
    block: _Block,
    ridges: Float[Array, " ridges"],
    values: Float[Array, " hidden"],
    vectors: Float[Array, "hidden hidden"],
    turned_moment: Float[Array, "hidden classes"],
) -> tuple[Float[Array, "3 ridges block classes"], Float[Array, " ridges"]]:
    """Leaving out a group g turns its residuals r into (I − K_gg)⁻¹ r, K being the hat matrix."""
    z = _dot(network.hidden(block.x) * block.root_weights, vectors)
    same_group = block.groups[:, None] == block.groups
    unweigh = 1 / jnp.where(block.root_weights > 0, block.root_weights, 1)

    def at(ridge: Array) -> tuple[Array, Array]:
        shrunk = z / (values + ridge)
        hat = _dot(shrunk, z.T)
        residual = block.targets * block.root_weights - _dot(shrunk, turned_moment)
        one_out = residual / (1 - jnp.diag(hat))[:, None]
        with jax.default_matmul_precision("highest"):
            group_out = jnp.linalg.solve(jnp.eye(len(z)) - hat * same_group, residual)
        scores = block.targets - jnp.stack([residual, one_out, group_out]) * unweigh
        return scores, jnp.sum(group_out**2)

    return jax.vmap(at, out_axes=(1, 0))(ridges)


def _with_ones(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)


def _dot(a: Array, b: Array) -> Array:
    # GPUs and TPUs default to fewer bits than a Gram matrix needs.
    return jnp.matmul(a, b, precision="highest")
