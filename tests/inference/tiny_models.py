"""Small models with random weights, and pictures that they tell apart."""

import functools

import numpy as np
from PIL import Image

from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.inference.members import ClosedForm, FineTuned, with_ridge_network
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.weights import load_weights
from hrl_jax.spil.ridge import RidgeNetwork

CLASSES = ("bcc", "mel", "nv")


@functools.cache
def _backbone():
    return load_weights("resnet18", "random")


def fine_tuned(seed=0, classes=3, size=64):
    random = np.random.default_rng(seed)
    head = {
        "head/weight": random.standard_normal((classes, 512), np.float32) / 300,
        "head/bias": random.standard_normal(classes, np.float32),
    }
    return Member(FineTuned("resnet18", size, "squash"), _backbone() | head)


def closed_form():
    inputs = 512 + 512 + 256  # The last stage's means and deviations, and the Gabor features.
    network = RidgeNetwork(
        np.zeros(inputs, np.float32),
        np.full(inputs, 300, np.float32),
        np.zeros((inputs + 1, 0), np.float32),
        np.random.default_rng(0).standard_normal((inputs + 1, 3), np.float32),
    )
    function = ClosedForm("resnet18", 32, "crop", 1, GaborBank())
    return Member(function, with_ridge_network(_backbone(), network))


def save_model(folder, *members, classes=CLASSES, **settings):
    prior = settings.pop("class_prior", (1 / len(classes),) * len(classes))
    Model(classes, members or (fine_tuned(),), prior, **{"temperature": 1.5} | settings).save(
        folder
    )
    return folder


def pictures(count):
    random = np.random.default_rng(1)
    blocks = random.integers(256, size=(count, 3, 4, 3), dtype=np.uint8)
    return [Image.fromarray(block).resize((120, 90), Image.Resampling.BICUBIC) for block in blocks]


def save_pictures(folder, count):
    folder.mkdir()
    paths = [folder / f"ISIC_{index:07}.png" for index in range(count)]
    for picture, path in zip(pictures(count), paths, strict=True):
        picture.save(path)
    return paths
