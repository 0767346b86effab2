"""Run folders with invented probabilities, for testing what comes after training."""

import hashlib
from types import SimpleNamespace

import numpy as np

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.splits import assign_splits
from hrl_jax.data.tables import write_table
from hrl_jax.files import write_json
from hrl_jax.pipeline.results import write_results
from hrl_jax.scoring.calibration import softmax

CLASSES = ("bcc", "mel", "nv")


def invent_catalog(classes=CLASSES, images=360, prefix="case"):
    rows = np.arange(images)
    return Catalog(
        layout="invented",
        classes=tuple(classes),
        ids=np.array([f"{prefix}{row:04}" for row in rows]),
        files=np.full(images, None),
        labels=rows // 2 % len(classes),
        groups=np.array([f"lesion{row // 2}" for row in rows]),
        splits=np.full(images, "", "U10"),
        attributes={
            "sex": np.array(["female", "male", ""])[rows // 14 % 3],
            "age": (rows // 2 % 80).astype(str),
        },
    )


def invent_probabilities(catalog, skill=1.5, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(catalog), len(catalog.classes)))
    return softmax(skill * np.eye(len(catalog.classes))[catalog.labels] + noise)


def write_labels(path, catalog):
    columns = catalog.ids, np.array(catalog.classes)[catalog.labels], catalog.groups
    header = ["image", "label", "lesion_id", *catalog.attributes]
    write_table(path, header, zip(*columns, *catalog.attributes.values(), strict=True))
    return path


def invent_run(folder, catalog, skill=1.5, epochs=3, model=None, **splitting):
    """Image `name`'s file is taken to hold the bytes of `name`."""
    split = assign_splits(catalog, np.zeros((0, 2), int), **splitting)
    final = split.catalog
    names = np.array(final.classes)[final.labels]
    digests = [hashlib.sha256(name.encode()).hexdigest()[:32] for name in final.ids]
    write_table(
        folder / "split.csv",
        ["image", "label", "group", "split", "digest", *final.attributes],
        zip(
            final.ids,
            names,
            final.groups,
            final.splits,
            digests,
            *final.attributes.values(),
            strict=True,
        ),
    )
    write_json(folder / "config.json", {"config": {"seed": 0}, "versions": {}, "devices": {}})
    if epochs:
        header = ["epoch", "train_loss", "validation_loss", "validation_mean_auc"]
        history = [[e, 1 / e, 1.2 / e, 1 - 0.2 / e] for e in range(1, epochs + 1)]
        write_table(folder / "history.csv", header, history)
        confusing = [[final.ids[r], names[r], 1.0] for r in np.flatnonzero(final.splits == "train")]
        write_table(folder / "confusing.csv", ["image", "label", "loss"], confusing)
    # Noise is what JPEG compresses worst.
    picture = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    model = model or SimpleNamespace(
        description="an invented model",
        classes=final.classes,
        temperature=1.0,
        tree=(),
        combiner=None,
        class_prior=[1 / len(final.classes)] * len(final.classes),
        overlays=lambda files, classes: [(picture, picture)] * len(files),
    )
    probabilities = invent_probabilities(final, skill)
    write_results(
        folder,
        split,
        {name: probabilities[final.splits == name] for name in ("validation", "test")},
        model,
        np.broadcast_to(picture, (len(catalog), *picture.shape)),
        seconds={"Training": 100.0},
        command="hrl train --data=invented",
    )
    return folder
