"""A small set of drawn lesions, to try every stage without any patient's image."""

from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from hrl_jax.cache import cache_folder
from hrl_jax.data.tables import write_table
from hrl_jax.files import atomic

LAYOUT = "synthetic lesions (drawn by a program: scores on them say nothing about real skin)"

# Means of: pigment (RGB), ragged border, blotches, pale spots. Each lesion strays from them.
_CLASSES = {
    "nevus": (100, (135, 90, 65), 0.04, 0.25, 0.1),
    "melanoma": (50, (105, 72, 66), 0.13, 0.85, 0.1),
    "keratosis": (50, (152, 115, 78), 0.07, 0.35, 0.8),
}
_WIDTH, _HEIGHT = 160, 120
_SEEN_TWICE = 5  # Every fifth lesion.


def generate() -> Path:
    """The set's folder in the cache. The pictures are the same every time."""
    folder = cache_folder("synthetic") / "v1"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as scratch:
                _write(scratch)
    return folder


def _write(folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    labels = rng.permutation([name for name, (count, *_) in _CLASSES.items() for _ in range(count)])
    rows: list[tuple[str, ...]] = []
    for lesion, label in enumerate(labels.tolist()):
        skin = _draw_lesion(rng, label)
        person = (str(rng.choice(["female", "male"])), str(rng.integers(20, 85)))
        for _ in range(1 + (lesion % _SEEN_TWICE == 0)):
            name = f"synthetic_{len(rows):03}"
            _photograph(rng, skin).save(folder / "images" / f"{name}.jpg", quality=92)
            rows.append((name, label, f"lesion_{lesion:03}", *person))
    write_table(folder / "labels.csv", ("image", "label", "lesion_id", "sex", "age"), rows)


def _draw_lesion(rng: np.random.Generator, label: str, side: int = 240) -> Image.Image:
    _, pigment, ragged, blotches, spots = _CLASSES[label]
    ragged, blotches, spots = np.abs(rng.normal((ragged, blotches, spots), (0.03, 0.22, 0.22)))

    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))[..., None]

    y, x = (np.mgrid[:side, :side].astype(np.float32) - side / 2)[..., None]
    radius = np.hypot(x / rng.uniform(30, 52), y / rng.uniform(28, 42))
    inside = np.clip((1 - radius + ragged * 1.6 * noise(18)) * 5, 0, 1)
    colour = np.add(pigment, rng.normal(0, 12) + rng.normal(0, 5, 3))
    colour = colour * (1 + 0.25 * blotches * noise(22) + 0.07 * noise(70))
    colour += 70 * spots * np.clip(noise(60) - 0.8, 0, 1)
    skin = (
        np.add((222, 178, 160), rng.normal(0, 12) + rng.normal(0, 5, 3))
        + 4 * noise(12)
        + 4 * noise(80)
    )
    return Image.fromarray((skin + inside * (colour - skin)).clip(0, 255).astype(np.uint8))


def _photograph(rng: np.random.Generator, skin: Image.Image) -> Image.Image:
    turned = skin.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    centre = skin.width / 2 + rng.uniform(-7, 7, 2)
    half = np.array((_WIDTH, _HEIGHT)) / 2 * rng.uniform(0.85, 1.05)
    (left, top), (right, bottom) = centre - half, centre + half
    exposure = rng.uniform(0.92, 1.05)
    view = turned.resize((_WIDTH, _HEIGHT), box=(left, top, right, bottom))
    return view.point(lambda value: min(255, round(value * exposure)))
