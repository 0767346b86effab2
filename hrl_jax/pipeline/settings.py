"""Every config key, with the HRL paper's value where it has one, and what each may be."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from ml_collections import ConfigDict

from hrl_jax.data.decoding import RESIZES
from hrl_jax.data.options import ReadOptions
from hrl_jax.errors import UserError, suggest
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.backbones import find_backbone, frozen_form
from hrl_jax.spil.selection import RANKINGS
from hrl_jax.training.optimizers import OPTIMIZERS, SCHEDULES


def base_config() -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,
            "precision": "auto",
            "test_time_augmentation": False,
            "folds": 0,
            "ensemble": {
                "members": (),
                "combine": "mean",
                "svm": {"variance": 0.99, "gamma": 0.01, "cost": 10.0},
            },
            "data": {
                **asdict(ReadOptions()),
                "split_seed": 0,
                "split_fractions": (0.7, 0.15, 0.15),
                "leaks": "drop",
                "filter_held_out": False,
                "image_size": 224,
                "resize": "squash",
                "remove_hair": False,
            },
            "model": {
                "name": "resnet50",
                "weights": "",
                "frozen_stages": 0,
                "tuned_convolutions": (),
                "closed_form_start": False,
                "closed_form_finish": False,
                "join_descriptors": False,
                "task": "",
                "max_class_size": 0,
            },
            "spil": {
                "enabled": True,
                "extractor": "",
                "weights": "",
                "image_size": 0,
                "stages": 0,
                "gabor": {"enabled": True, **asdict(GaborBank())},
                "hidden": 2000,
                "class_weight_power": 0.0,
                "ridge": 0.0,
                "discriminant": False,
                "ranking": "in_sample",
                "confusing_fraction": 0.1,
                "repeat": 2,
            },
            "train": {
                "epochs": 100,
                "patience": 10,
                "few_images": 0,
                "batch_size": 32,
                "accumulation": 1,
                "optimizer": "sgd",
                "learning_rate": 1e-3,
                "schedule": "constant",
                "warmup": 0.1,
                "divide_every": 1 / 3,
                "divide_by": 10.0,
                "momentum": 0.9,
                "weight_decay": 0.0,
                "class_correction": False,
                "balance_classes": False,
                "center_loss": 0.0,
                "center_rate": 0.5,
                "images": "auto",
                "checkpoint_seconds": 300.0,
            },
            "augment": {
                "smallest_area": 0.7,
                "aspect": 4 / 3,
                "rotation": 90.0,
                "flip_horizontal": True,
                "flip_vertical": True,
                "transpose": False,
                "brightness": 0.2,
                "contrast": 0.2,
                "saturation": 0.2,
                "hue": 0.02,
                "largest_area": 1.0,
                "shift": 0.0,
                "shear": 0.0,
                "inscribe": False,
                "window": 1.0,
            },
        }
    )


def without_augmentation() -> ConfigDict:
    """The base for a paper with no S-PIL and an augmentation of its own."""
    config = base_config()
    config.spil.enabled = False
    config.augment = asdict(Augmentation())
    return config


_CHOICES = {
    "ensemble.combine": ("mean", "svm"),
    "precision": ("auto", "bfloat16", "float32"),
    "data.resize": RESIZES,
    "spil.ranking": RANKINGS,
    "train.optimizer": OPTIMIZERS,
    "train.schedule": SCHEDULES,
    "train.images": ("auto", "resident", "streamed"),
}
# Every other number may be anything from 0 up.
_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    **dict.fromkeys(
        (
            "train.batch_size",
            "train.accumulation",
            "spil.repeat",
            "spil.gabor.size",
            "spil.gabor.orientations",
            "spil.gabor.grid",
            "augment.aspect",
            "train.divide_by",
            "model.tuned_convolutions",
        ),
        ("at least 1", lambda value: value >= 1),
    ),
    **dict.fromkeys(
        (
            "spil.confusing_fraction",
            "train.warmup",
            "train.momentum",
            "train.center_rate",
            "augment.shift",
            "augment.smallest_area",
            "augment.brightness",
            "augment.contrast",
            "augment.saturation",
        ),
        ("from 0 to 1", lambda value: 0 <= value <= 1),
    ),
    **dict.fromkeys(
        (
            "spil.gabor.sigma",
            "spil.gabor.wavelengths",
            "train.divide_every",
            "ensemble.svm.gamma",
            "ensemble.svm.cost",
            "augment.largest_area",
        ),
        ("above 0", lambda value: value > 0),
    ),
    **dict.fromkeys(
        ("ensemble.svm.variance", "augment.window"),
        ("above 0 and up to 1", lambda value: 0 < value <= 1),
    ),
    "folds": ("0 for none, or at least 2", lambda value: value == 0 or value >= 2),
    "augment.shear": ("from 0 to 60 degrees", lambda value: 0 <= value <= 60),
    "spil.hidden": ("from 0 to 20,000", lambda value: 0 <= value <= 20_000),
    "spil.gabor.phase": ("a number", lambda value: True),
}


def check_values(values: Mapping[str, Any]) -> None:
    """`values` are by dotted key."""
    for key, value in values.items():
        if key == "ensemble.members" or (key, value) == ("model.tuned_convolutions", ()):
            continue
        if key in _CHOICES and value not in _CHOICES[key]:
            raise UserError(
                f"{key} cannot be {value!r}. {suggest(value, filter(None, _CHOICES[key]))}"
            )
        wanted, holds = _RANGES.get(key, ("0 or more", lambda value: value >= 0))
        numbers = () if isinstance(value, str) else value if isinstance(value, tuple) else (value,)
        if value == () or not all(math.isfinite(number) and holds(number) for number in numbers):
            raise UserError(f"{key} must be {wanted}, not {value}.")
    if not values["train.epochs"] and not values["spil.enabled"]:
        raise UserError("with train.epochs=0 and spil.enabled=False there is nothing to train.")
    if values["data.split_fractions"][1:] == (0, 0):
        raise UserError(
            "data.split_fractions leaves no image to check the model on. For a final model, keep "
            "a validation share, such as (0.9, 0.1, 0)."
        )
    if values["augment.smallest_area"] > values["augment.largest_area"]:
        raise UserError("augment.smallest_area cannot be above augment.largest_area.")
    extractor = values["spil.extractor"] or frozen_form(values["model.name"])
    _check_frozen_layers(values, extractor)
    _check_joining(values)
    for key, name in (("data.image_size", values["model.name"]), ("spil.image_size", extractor)):
        smallest = find_backbone(name).smallest_image
        if (values[key] or values["data.image_size"]) < smallest:
            raise UserError(f"{key} must be at least {smallest} for {name}, not {values[key]}.")


def _flags_that_turn_off(values: Mapping[str, Any], *keys: str) -> str:
    return " ".join(f"--config.{key}={type(values[key])()}" for key in keys if values[key])


def _check_joining(values: Mapping[str, Any]) -> None:
    closed_forms = "model.closed_form_start", "model.closed_form_finish"
    fix = _flags_that_turn_off(values, *closed_forms, "model.tuned_convolutions", "spil.image_size")
    if values["model.join_descriptors"] and fix:
        raise UserError(f"model.join_descriptors needs one plain head and one input. Add {fix}.")


def _check_frozen_layers(values: Mapping[str, Any], extractor: str) -> None:
    name = values["model.name"]
    frozen = ("model.frozen_stages", "model.tuned_convolutions", "model.closed_form_start")
    if find_backbone(name).rewired and (fix := _flags_that_turn_off(values, *frozen)):
        raise UserError(f"{name} has new layers, so none of it is useful frozen. Add {fix}.")
    if find_backbone(extractor).rewired:
        raise UserError(
            f"spil.extractor cannot be {extractor}, whose new layers are untrained. "
            f"Use {frozen_form(extractor)}."
        )
