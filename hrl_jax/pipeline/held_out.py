"""Takes images out of validation and test: unclear ones, and those that a member has seen."""

from collections import Counter
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Shaped

from hrl_jax.console import say
from hrl_jax.data.splits import Split
from hrl_jax.data.store import ImageStore
from hrl_jax.errors import UserError
from hrl_jax.imaging.framing import FAR_AWAY_BELOW, lesion_share
from hrl_jax.imaging.sharpness import BLURRY_BELOW, sharpness
from hrl_jax.pipeline.exposure import Exposure
from hrl_jax.pipeline.finished import HELD_OUT

type Reasons = Shaped[np.ndarray, " images"]  # Why each image is not to be scored, or "".

_IMAGES_A_BATCH = 8


def unclear(split: Split, store: ImageStore, judged: Bool[np.ndarray, " images"]) -> Reasons:
    reasons, rows = np.full(len(judged), "", "U10"), np.flatnonzero(judged)
    for start in range(0, len(rows), _IMAGES_A_BATCH):
        batch = rows[start : start + _IMAGES_A_BATCH]
        pixels = store.read(split.rows[batch])
        faults = [sharpness(pixels) < BLURRY_BELOW, lesion_share(pixels) < FAR_AWAY_BELOW]
        reasons[batch] = np.select(faults, ["blurry", "far away"], "")
    if (count := np.count_nonzero(reasons != "")) > len(rows) / 2:
        say(
            f"Note: {count:,} of {len(rows):,} images look blurry or far away. That is how this "
            "set is, and no fault of some images, so all are scored."
        )
        reasons[:] = ""
    return reasons


def seen_by_members(split: Split, store: ImageStore, exposure: Exposure) -> Reasons:
    """A whole group goes with any of its images."""
    catalog = split.catalog
    roles = exposure.roles(catalog.ids, store.digests[split.rows])
    trained = np.isin(catalog.groups, catalog.groups[roles == "train"])
    validated = np.isin(catalog.groups, catalog.groups[roles == "validation"])
    # Lesions that a source put in both of its own held-out sets are reported with the split.
    shared = np.isin(catalog.groups, catalog.groups[catalog.splits == "validation"])
    chose = ((validated & ~shared) | (roles == "validation")) & (catalog.splits == "test")
    reasons = np.select(
        [trained, chose], ["trained on by a member", "validated on by a member"], ""
    )
    for name in HELD_OUT:
        if (own := catalog.splits == name).any() and (reasons[own] != "").all():
            raise UserError(
                f"the members have already seen every {name} image or its lesion. Give the "
                "ensemble their data.split_seed and data.split_fractions, or new --test_data."
            )
    return reasons


def without(split: Split, reasons: Reasons) -> Split:
    """Training images stay, whatever their reason."""
    catalog = split.catalog
    gone = (reasons != "") & (catalog.splits != "train")
    if not gone.any():
        return split
    notes = []
    for name in HELD_OUT:
        own = catalog.splits == name
        if own.any() and gone[own].all():
            raise UserError(f"no {name} image is clear enough. Set data.filter_held_out=false.")
        if counts := Counter(reasons[gone & own].tolist()):
            listed = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
            notes.append(f"Left out of the {own.sum():,} {name} images: {listed}.")
    kept = np.flatnonzero(~gone)
    unscored = dict(zip(catalog.ids[gone].tolist(), reasons[gone].tolist(), strict=True))
    return replace(
        split,
        catalog=catalog.take(kept),
        rows=split.rows[kept],
        unscored={**split.unscored, **unscored},
        notes=(*split.notes, *notes),
    )
