"""Generated folders of classes. No two pictures are alike, so all are searched and described."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from hrl_jax.files import atomic

_CLASSES = 7
_BLOTCHES = (9, 12, 3)


class ImageSet(NamedTuple):
    title: str
    count: int
    frame: tuple[int, int] = (64, 48)


SETS = {
    "100": ImageSet("100 small", 100),
    "10000": ImageSet("10,000 small", 10_000),
    "6mp": ImageSet("1,000 of 6 MP", 1000, (3000, 2000)),
    "100000": ImageSet("100,000 small", 100_000),
}


def generate(images: ImageSet, folder: Path) -> Path:
    width, height = images.frame
    noise = np.random.default_rng(0).normal(12, 3, (height, width)).clip(0, 255)
    grain = Image.fromarray(noise.astype(np.uint8)).convert("RGB")
    tints = np.random.default_rng(0).integers(60, 100, (_CLASSES, 3))

    def draw(path: Path, index: int) -> None:
        coarse = np.random.default_rng(index).integers(0, 120, _BLOTCHES) + tints[index % _CLASSES]
        picture = Image.fromarray(coarse.astype(np.uint8))
        encoded = io.BytesIO()
        picture = ImageChops.add(picture.resize(images.frame, Image.Resampling.BILINEAR), grain)
        picture.save(encoded, "JPEG", quality=90)
        (path / f"class{index % _CLASSES}" / f"{index:06}.jpg").write_bytes(encoded.getvalue())

    if not folder.exists():
        with atomic(folder) as scratch, ThreadPoolExecutor(4) as pool:
            for label in range(_CLASSES):
                (scratch / f"class{label}").mkdir(parents=True)
            list(pool.map(draw, [scratch] * images.count, range(images.count)))
    return folder
