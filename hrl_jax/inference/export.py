"""A model in forms that run without this package: StableHLO, and timm's safetensors."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.data.decoding import parse_method
from hrl_jax.files import write_json
from hrl_jax.inference.members import FineTuned
from hrl_jax.inference.model import Member, Model, write_arrays
from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.network import HEAD_BIAS, HEAD_WEIGHT
from hrl_jax.models.weights import to_timm

_TIMM_CROP_MODES = {"squash": "squash", "crop": "center", "pad": "border"}


def stablehlo(model: Model) -> bytes:
    """For `jax.export.deserialize`: takes uint8 pixels in each view, and gives probabilities."""

    def one_image(*views: Array) -> Float[Array, " classes"]:
        pixels = {view: image[None] for view, image in zip(model.views, views, strict=True)}
        with jax.default_matmul_precision("highest"):
            return model.traced(pixels)[0]

    (batch,) = jax.export.symbolic_shape("batch")
    inputs = [jax.ShapeDtypeStruct((batch, size, size, 3), jnp.uint8) for size, _ in model.views]
    # Under vmap no layer ever sees the symbolic batch size.
    function = jax.jit(jax.vmap(one_image))
    with devices.portable():
        exported = jax.export.export(function, platforms=("cpu", "cuda", "rocm", "tpu"))(*inputs)
    return bytes(exported.serialize())


def runs_in_timm(member: Member) -> bool:
    return type(member.function) is FineTuned and find_backbone(member.function.backbone).is_in_timm


def write_timm(folder: Path, model: Model, member: Member) -> None:
    """A folder for `timm.create_model("local-dir:...")`. The temperature goes into the head."""
    function, weights = member.function, dict(member.weights)
    backbone = find_backbone(function.backbone)
    head = {
        f"{backbone.classifier}.{name}": np.asarray(
            weights.pop(key) / model.temperature, np.float32
        )
        for name, key in (("weight", HEAD_WEIGHT), ("bias", HEAD_BIAS))
    }
    folder.mkdir(exist_ok=True)
    write_arrays(folder / "model.safetensors", to_timm(weights) | head)
    config = {
        "architecture": function.backbone,
        "num_classes": len(model.classes),
        "label_names": list(model.classes),
        "model_args": {"img_size": function.image_size} if backbone.sized else {},
        "pretrained_cfg": {
            "input_size": [3, function.image_size, function.image_size],
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": _TIMM_CROP_MODES[parse_method(function.resize)[0]],
            "mean": list(backbone.mean),
            "std": list(backbone.deviation),
            "classifier": backbone.classifier,
        },
    }
    write_json(folder / "config.json", config)
