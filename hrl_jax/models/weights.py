"""A backbone's starting weights: from Hugging Face, from a file, or random on request."""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from hrl_jax import devices
from hrl_jax.errors import UserError, some
from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.layers import NORM_WEIGHTS, Conv, Layer, gain_and_offset
from hrl_jax.models.network import HEAD_BIAS, HEAD_WEIGHT, Weights
from hrl_jax.models.weight_files import read_state, weights_file


class Outline(NamedTuple):
    shapes: dict[str, tuple[int, ...]]  # Of every weight, in the order of their use.
    pooled_width: int
    norms: dict[str, tuple[str, float]]  # The path and ε of the BatchNorm after a convolution.


@functools.cache
def outline(name: str) -> Outline:
    backbone = find_backbone(name)
    shapes, norms = {}, {}

    def record(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        result = call(*args, **kwargs)
        if isinstance(context.module, Layer) and context.method_name == "weight":
            shapes["/".join((*context.module.path, args[0]))] = result.shape
        if isinstance(context.module, Conv) and context.method_name == "__call__" and args[1:]:
            norms["/".join(context.module.path)] = "/".join(args[1].path), args[1].epsilon
        return result

    image = jax.ShapeDtypeStruct((1, *[backbone.smallest_image] * 2, 3), jnp.float32)
    with devices.portable(), nn.intercept_methods(record):
        features, _ = jax.eval_shape(lambda x: backbone.module.init_with_output({}, x), image)
    return Outline(shapes, features.pooled.shape[-1], norms)


def load_weights(name: str, source: str = "", seed: int = 0) -> Weights:
    """`source` is a timm tag ("" for the backbone's default), a file, or "random"."""
    backbone = find_backbone(name)
    if source == "random" or not backbone.tag:
        return _random(outline(name).shapes, np.random.default_rng(seed))
    if backbone.base:
        borrowed, shapes = load_weights(backbone.base, source), outline(name).shapes
        fresh = _random({p: shapes[p] for p in fresh_paths(name)}, np.random.default_rng(seed))
        return {path: fresh[path] if path in fresh else borrowed[path] for path in shapes}
    path = weights_file(name, source)
    return from_timm(name, read_state(path), str(path))


def fresh_paths(name: str) -> list[str]:
    """The weights that have no pretrained counterpart, and so start at random."""
    pretrained = outline(find_backbone(name).base or name).shapes
    return [path for path, shape in outline(name).shapes.items() if pretrained.get(path) != shape]


def random_head(backbone: str, classes: int, seed: int, more_inputs: int = 0) -> Weights:
    """Uniform within ±1/√inputs, as PyTorch starts a linear layer."""
    width = outline(backbone).pooled_width + more_inputs
    draws = np.random.default_rng(seed).uniform(-1, 1, (classes, width + 1)) / np.sqrt(width)
    return {HEAD_WEIGHT: np.float32(draws[:, :-1]), HEAD_BIAS: np.float32(draws[:, -1])}


def from_timm(name: str, state: Mapping[str, np.ndarray], origin: str) -> Weights:
    """The backbone's weights out of a PyTorch state dictionary, without its classifier."""
    shapes = outline(name).shapes
    found = {path: state.get(timm_name(path)) for path in shapes}
    weights = {
        path: np.ascontiguousarray(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w, np.float32)
        for path, w in found.items()
        if w is not None
    }
    wrong = [timm_name(p) for p in shapes if p not in weights or weights[p].shape != shapes[p]]
    # A deeper network of the same family has every weight of a shallower one, and more.
    used, backbone = set(map(timm_name, shapes)), find_backbone(name)
    heads = backbone.classifier, *backbone.auxiliary
    spare = [k for k in state if k not in used and not k.startswith(heads) and np.ndim(state[k])]
    if wrong or spare:
        fault = f"lacks or misshapes {some(wrong, 3)}" if wrong else f"also has {some(spare, 3)}"
        raise UserError(
            f"{origin} does not hold {name}'s weights: it {fault}. Set model.name to match it."
        )
    return weights


def to_timm(weights: Weights) -> dict[str, np.ndarray]:
    return {
        timm_name(path): np.ascontiguousarray(w.transpose(3, 2, 0, 1) if w.ndim == 4 else w)
        for path, w in weights.items()
    }


def timm_name(path: str) -> str:
    return path.replace("/", ".")


def fold_norms(name: str, weights: Weights, precision: str) -> Weights:
    """The same frozen layers for bfloat16, with each BatchNorm merged into its convolution.

    Otherwise every batch would cast all kernels anew. In float32 there is nothing to gain.
    """
    dtype = devices.compute_dtype(precision)
    if dtype == jnp.float32:
        return weights
    folded = {path: w.astype(dtype) if w.ndim == 4 else w for path, w in weights.items()}
    for conv, (norm, epsilon) in outline(name).norms.items():
        if f"{norm}/weight" in weights:
            scale, bias, mean, variance = (folded.pop(f"{norm}/{part}") for part in NORM_WEIGHTS)
            gain, offset = gain_and_offset(scale, bias, mean, variance, epsilon)
            folded[f"{conv}/weight"] = (weights[f"{conv}/weight"] * gain).astype(dtype)
            folded[f"{conv}/folded_norm"] = offset.astype(dtype)
    return folded


def weights_digest(weights: Weights) -> str:
    content = hashlib.sha256()
    for path in sorted(weights):
        content.update(np.ascontiguousarray(weights[path]).data)
    return content.hexdigest()


def frozen_paths(name: str, stages: int) -> list[str]:
    """The weights of the stem and the first `stages` stages; none for 0."""
    paths, starts = list(outline(name).shapes), find_backbone(name).module.stage_starts
    if not 0 <= stages <= len(starts):
        raise UserError(f"model.frozen_stages is {stages}, but {name} has {len(starts)} stages.")
    if stages in (0, len(starts)):
        return paths if stages else []
    first_tuned = next(i for i, p in enumerate(paths) if timm_name(p).startswith(starts[stages]))
    return paths[:first_tuned]


def frozen_before_last(name: str, convolutions: int) -> list[str]:
    """All weights but those of the last `convolutions`, linear layers counted, and their norms."""
    shapes, _, norms = outline(name)
    layer_of = {path: path.rpartition("/")[0] for path in shapes}
    layers = [layer_of[p] for p in shapes if p.endswith("/weight") and len(shapes[p]) > 1]
    if not 0 <= convolutions <= len(layers):
        raise UserError(f"cannot tune {convolutions} convolutions: {name} has {len(layers)}.")
    if convolutions == len(layers):
        return []
    last = layers[-convolutions - 1]
    ends = last, norms.get(last, (last,))[0]
    paths = list(shapes)
    return paths[: 1 + max(i for i, path in enumerate(paths) if layer_of[path] in ends)]


def _random(shapes: Mapping[str, tuple[int, ...]], generator: np.random.Generator) -> Weights:
    def draw(path: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.full(shape, not path.endswith(("bias", "running_mean")), np.float32)
        inputs = math.prod(shape[:3]) if len(shape) == 4 else shape[-1]
        return generator.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / inputs))

    return {path: draw(path, shape) for path, shape in shapes.items()}
