"""The duplicate search and the label check on HAM10000, with its lesion ids hidden.

python experiments/duplicates.py HAM10000_FOLDER lesions|copies|labels|neighbours|audit|memory

Each study is one process, so that its peak memory is its own.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from hrl_jax.cache import cache_folder
from hrl_jax.data.catalog import Catalog
from hrl_jax.data.groups import join
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import read_catalog
from hrl_jax.data.splits import assign_splits
from hrl_jax.data.store import ImageStore, open_store
from hrl_jax.data.tables import read_table
from hrl_jax.files import write_json
from hrl_jax.models.weights import load_weights
from hrl_jax.pipeline.dataset import load_dataset
from hrl_jax.spil import duplicates
from hrl_jax.spil.descriptors import describe
from hrl_jax.spil.findings import join_groups, join_lesions
from hrl_jax.spil.links import Links, limit_chains
from hrl_jax.spil.spot_index import SpotIndex
from hrl_jax.spil.suspects import DESCRIPTOR, rank_labels

RESULTS = Path(__file__).parent / "results" / "duplicates.json"
COPIES_A_KIND = 200

type Pairs = set[tuple[int, int]]
type Random = np.random.Generator


def search(store: ImageStore) -> tuple[Links, dict[str, Any]]:
    """Past the cache, and with what it cost."""
    started, used = time.monotonic(), time.process_time()
    order = np.argsort(store.digests)  # As `find_links` orders them.
    links = limit_chains(duplicates.search(store, order), len(store)).renumbered(order)
    return links, {
        "images": len(store),
        "cores": os.cpu_count(),
        "load": round(os.getloadavg()[1], 1),
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(time.process_time() - used, 1),
        "peak_gigabytes": peak_gigabytes(),
    }


def peak_gigabytes() -> float:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9, 2)


def components(links: Links, count: int) -> np.ndarray:
    return np.array(join([f"{row:09}" for row in range(count)], links.pairs.tolist()))


def pairs_within(groups: np.ndarray) -> Pairs:
    members = defaultdict(list)
    for row, group in enumerate(groups.tolist()):
        members[group].append(row)
    return {pair for rows in members.values() for pair in combinations(rows, 2)}


def agreement(found: Pairs, true: Pairs) -> dict[str, Any]:
    right = len(found & true)
    return {
        "found": len(found),
        "true": len(true),
        "precision": round(right / len(found), 4),
        "recall": round(right / len(true), 4),
    }


def leak(catalog: Catalog, pairs: np.ndarray) -> float:
    """The share of test images with a sibling in training, over ten 80/20 splits."""
    bare, shares = replace(catalog, groups=catalog.ids), []
    for seed in range(10):
        splits = assign_splits(bare, pairs, seed=seed, fractions=(0.8, 0, 0.2)).catalog.splits
        trained, tested = catalog.groups[splits == "train"], catalog.groups[splits == "test"]
        shares.append(np.isin(tested, trained).mean())
    return round(float(np.mean(shares)), 4)


def lesions(catalog: Catalog, store: ImageStore) -> dict[str, Any]:
    """Every pair within a found group counts, since that is what a split acts on."""
    links, cost = search(store)
    groups = components(links, len(store))
    found, true = pairs_within(groups), pairs_within(catalog.groups)
    table = read_table(next(Path(sys.argv[1]).glob("*metadata*")))
    lesion = dict(zip(table.column("image_id"), table.column("lesion_id"), strict=True))
    # The settings were chosen on pairs that touch every second lesion, in the order of their ids.
    tuning = np.unique([lesion[image] for image in catalog.ids], return_inverse=True)[1] % 2 == 0
    held_out = {pair for pair in found | true if not tuning[list(pair)].any()}
    return {
        "held_out": agreement(found & held_out, true & held_out),
        "tuning": agreement(found - held_out, true - held_out),
        "all": agreement(found, true),
        "largest_group": int(np.unique(groups, return_counts=True)[1].max()),
        "leak_by_image": leak(catalog, np.zeros((0, 2), int)),
        "leak_by_found_group": leak(catalog, links.pairs),
        "cost": cost,
    }


def turned(image: Image.Image, rng: Random, expand: bool = False) -> Image.Image:
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, expand)


def recoloured(image: Image.Image, rng: Random) -> Image.Image:
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = change(image).enhance(rng.uniform(0.8, 1.2))
    return image


def cropped(image: Image.Image, rng: Random) -> Image.Image:
    left, top, right, bottom = rng.uniform(0, 0.2, 4) * (image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


# Each kind's change, and the JPEG quality at which the result is saved.
KINDS: dict[str, tuple[Callable[[Image.Image, Random], Image.Image], int]] = {
    "flipped": (lambda image, rng: (ImageOps.flip, ImageOps.mirror)[rng.integers(2)](image), 75),
    "right_angles": (
        lambda image, rng: image.rotate(90 * int(rng.integers(1, 4)), expand=True),
        75,
    ),
    "any_angle": (turned, 75),
    "any_angle_enlarged_frame": (lambda image, rng: turned(image, rng, expand=True), 75),
    "any_angle_at_600x450": (lambda image, rng: turned(image.resize((600, 450)), rng), 75),
    "any_angle_then_squashed": (
        lambda image, rng: turned(image.resize((600, 450)), rng).resize((224, 224)),
        75,
    ),
    "resized_to_96": (lambda image, _: image.resize((96, 96)), 75),
    "resized_to_600x450": (lambda image, _: image.resize((600, 450)), 75),
    "jpeg_quality_30": (lambda image, _: image, 30),
    "cropped_and_recoloured": (lambda image, rng: recoloured(cropped(image, rng), rng), 75),
    "flipped_turned_resized": (
        lambda image, rng: turned(ImageOps.mirror(image), rng).resize((128, 128)),
        60,
    ),
}


def copies(catalog: Catalog, store: ImageStore) -> dict[str, Any]:
    """One copy each of some images, hidden among all of them."""
    rng, count = np.random.default_rng(0), len(store)
    originals = rng.choice(count, (len(KINDS), COPIES_A_KIND), replace=False)
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{row}.jpg") for row in originals.ravel()]
        for file, (kind, number) in zip(files, np.ndindex(originals.shape), strict=True):
            change, quality = list(KINDS.values())[kind]
            change(Image.open(catalog.files[originals[kind, number]]), rng).save(
                file, quality=quality
            )
        both = open_store([*catalog.files, *files], *duplicates.VIEW)
    groups = components(search(both)[0], len(both))
    found = groups[originals] == groups[count:].reshape(originals.shape)
    return {
        "copies_a_kind": COPIES_A_KIND,
        "found": dict(zip(KINDS, found.mean(axis=1).tolist(), strict=True)),
        "all": round(found.mean(), 4),
        "largest_group": int(np.unique(groups, return_counts=True)[1].max()),
    }


def labels(catalog: Catalog, store: ImageStore) -> dict[str, Any]:
    """2% of the labels changed at random, on seeds that no setting was chosen on."""
    features, links = frozen_features(store), duplicates.find_links(store)
    groups, same_skin = join_groups(catalog, links), join_lesions(catalog, links)
    classes, true = len(catalog.classes), catalog.labels

    def trial(units: np.ndarray, seed: int) -> list[float]:
        rng, unit = np.random.default_rng(seed), np.unique_inverse(units)[1]
        shifts = np.zeros(unit.max() + 1, int)
        changed = rng.choice(len(shifts), round(0.02 * len(shifts)), replace=False)
        shifts[changed] = rng.integers(1, classes, len(changed))
        ranked = rank_labels(features, (true + shifts[unit]) % classes, groups, same_skin)
        wrong, worst = shifts[unit] > 0, np.argsort(ranked.worst_first) < len(true) // 10
        hardest = max(worst[~wrong & (true == label)].mean() for label in range(classes))
        return [worst[wrong].mean(), hardest, ranked.flagged[wrong].mean(), ranked.flagged.mean()]

    names = ("wrong_in_worst_tenth", "most_of_a_class_in_it", "wrong_flagged", "all_flagged")
    return {
        name: dict(
            zip(
                names,
                np.round([trial(units, s) for s in range(100, 105)], 3).T.tolist(),
                strict=True,
            )
        )
        for name, units in (("by_image", catalog.ids), ("by_lesion", catalog.groups))
    }


def neighbours(catalog: Catalog, store: ImageStore) -> dict[str, Any]:
    """The alternative to keypoints: how many true pairs a frozen network would propose."""
    features = frozen_features(store)
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    likeness = features @ features.T
    true = pairs_within(catalog.groups)
    ranks = [min(np.sum(likeness[row] > likeness[a, b]) for row in (a, b)) for a, b in true]
    return {f"within_{k}_nearest": round(np.mean(np.less_equal(ranks, k)), 4) for k in (4, 20, 100)}


def frozen_features(store: ImageStore) -> np.ndarray:
    return describe(DESCRIPTOR, load_weights(DESCRIPTOR.extractor), store, np.arange(len(store)))


def memory(catalog: Catalog, store: ImageStore, count: int = 100_000) -> dict[str, Any]:
    """The search's first round, on keypoints that are the set's own, repeated with noise.

    Finding spots and aligning pairs, which would take most of the time, are left out for the
    repeats: they hold a few images at once, whatever the size of the set.
    """
    rng = np.random.default_rng(0)
    with duplicates.on_all_cores() as mapper:
        own = duplicates.all_keypoints(partial(duplicates.read_views, store), len(store), mapper)
        keypoints = own.take(np.arange(count) % len(store))
        del own
        for image in keypoints.descriptors[len(store) :]:
            image += rng.integers(-2, 3, image.shape, np.int8)
        started = time.process_time()
        index = SpotIndex(keypoints.descriptors, mapper)
        pairs = index.propose(np.ones(count, bool), np.arange(count))
    return {
        "images": count,
        "pairs_proposed": len(pairs),
        "cpu_seconds_to_propose": round(time.process_time() - started),
        "peak_gigabytes": peak_gigabytes(),
    }


def audit(source: str) -> dict[str, Any]:
    """The whole command, cold and then again; and then what precedes a training run's work."""
    if any(cache_folder("images").iterdir()):
        sys.exit("Set HRL_CACHE to an empty folder.")
    seconds = {}
    with TemporaryDirectory() as folder:
        for start in ("cold_seconds", "warm_seconds"):
            started = time.monotonic()
            command = ["-m", "hrl_jax", "audit", f"--data={source}", f"--workdir={folder}"]
            subprocess.run([sys.executable, *command], check=True)
            seconds[start] = round(time.monotonic() - started, 1)
    started = time.monotonic()
    load_dataset(source, ReadOptions(), views=[])
    seconds["warm_split_seconds"] = round(time.monotonic() - started, 1)
    return {**seconds, "cores": os.cpu_count(), "load": round(os.getloadavg()[1], 1)}


if __name__ == "__main__":
    source, name = sys.argv[1:3]
    if name == "audit":
        result = audit(source)
    else:
        catalog = read_catalog(source)
        study = {f.__name__: f for f in (lesions, copies, labels, neighbours, memory)}[name]
        result = study(catalog, open_store(catalog.files, *duplicates.VIEW))
    print(json.dumps(result, indent=2))
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    write_json(RESULTS, earlier | {name: result})
