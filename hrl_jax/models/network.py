"""A backbone and a linear head as pure functions of one flat dictionary of weights."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Features

# Keys are Flax paths such as "layer1.0/conv1/weight"; with dots for slashes they are timm's.
# Kernels are (rows, columns, inputs, outputs). Everything else has PyTorch's shape.
Weights = dict[str, Any]
Pixels = Real[Array, "batch height width 3"]  # From 0 to 255.

HEAD_WEIGHT, HEAD_BIAS = "head/weight", "head/bias"


def is_running_statistic(path: str) -> bool:
    """Such a weight follows the batches, and gets no gradient."""
    return "/running_" in path


def frozen_features(name: str, weights: Weights, pixels: Pixels, dtype: DTypeLike) -> Features:
    with _precision(dtype):
        return find_backbone(name).module.apply(  # type: ignore[return-value]
            _variables(frozen=weights), _normalise(name, pixels, dtype)
        )


def pool_stages(name: str, weights: Weights, stages: tuple[Images, ...]) -> Float[Array, "batch n"]:
    """The end of `frozen_features` alone, for gradients with respect to the last stage."""
    with _precision(stages[-1].dtype):
        return find_backbone(name).module.apply(  # type: ignore[return-value]
            _variables(frozen=weights), stages, method="pool"
        )


def training_features(
    name: str, params: Weights, stats: Weights, frozen: Weights, pixels: Pixels, dtype: DTypeLike
) -> tuple[Features, Weights]:
    """Also returns `stats`, the tuned BatchNorms' running statistics, moved toward this batch."""
    with _precision(dtype):
        features, updated = find_backbone(name).module.apply(
            _variables(params=params, batch_stats=stats, frozen=frozen),
            _normalise(name, pixels, dtype),
            mutable=["batch_stats"],
        )
    return features, flatten_dict(updated.get("batch_stats", {}), sep="/")


def head_logits(weights: Weights, pooled: Float[Array, "batch n"]) -> Float[Array, "batch classes"]:
    return jnp.dot(pooled, weights[HEAD_WEIGHT].T, precision="highest") + weights[HEAD_BIAS]


def _variables(**collections: Mapping[str, Any]) -> dict[str, Any]:
    return {name: unflatten_dict(dict(flat), sep="/") for name, flat in collections.items()}


def _normalise(name: str, pixels: Pixels, dtype: DTypeLike) -> Images:
    backbone = find_backbone(name)
    mean, deviation = (255 * np.float32(v) for v in (backbone.mean, backbone.deviation))
    return ((pixels.astype(jnp.float32) - mean) * (1 / deviation)).astype(dtype)


def _precision(dtype: DTypeLike) -> AbstractContextManager:
    """Accelerators would otherwise multiply float32 as TF32 or bfloat16."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else None)
