"""Hair removal on real images with hairs drawn on, where the truth is known, and its speed.

python -m experiments.hair HAM10000 [--sheet=hairiest.png]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hrl_jax.data.decoding import decode
from hrl_jax.data.hair import find_hair, remove_hair

RESULT = Path(__file__).parent / "results" / "hair.json"
_SUPERSAMPLING = 4


def with_hairs(pixels: np.ndarray, seed: int, count: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Black to brown curves, 1 to 2.5 pixels wide at 224, and how much of each pixel they hide."""
    generator, side = np.random.default_rng(seed), len(pixels) * _SUPERSAMPLING
    t, hairy, hidden = (
        np.linspace(0, 1, 60)[:, None],
        pixels.astype(float),
        np.zeros(pixels.shape[:2]),
    )
    for _ in range(count):
        middle, angle = generator.uniform(0.1, 0.9, 2), generator.uniform(0, np.pi)
        half = generator.uniform(0.2, 0.6) * np.array([np.cos(angle), np.sin(angle)])
        curve = middle + (2 * t - 1) * half + t * (1 - t) * generator.uniform(-0.5, 0.5, 2)
        canvas, width = Image.new("L", (side, side)), round(generator.uniform(1, 2.5) * side / 224)
        ImageDraw.Draw(canvas).line((curve * side).ravel().tolist(), 255, width, "curve")
        cover = np.asarray(canvas.reduce(_SUPERSAMPLING)) / 255
        hairy += cover[..., None] * (generator.uniform(0.3, 1.5) * np.array([70, 50, 40]) - hairy)
        hidden = np.maximum(hidden, cover)
    return hairy.round().astype(np.uint8), hidden


def on_drawn_hairs(images: list[np.ndarray]) -> dict[str, float]:
    """Errors are means over the pixels that a hair touches, in grey levels."""
    rows = []
    for seed, truth in enumerate(images):
        hairy, hidden = with_hairs(truth, seed)
        errors = (
            np.abs(x - truth.astype(int))[hidden > 0].mean() for x in (hairy, remove_hair(hairy))
        )
        rows.append((find_hair(hairy)[hidden > 0.5].mean(), *errors))
    names = "hair_pixels_found", "error_before", "error_after"
    return dict(zip(names, np.mean(rows, 0).tolist(), strict=True))


def images_a_second(images: list[np.ndarray]) -> float:
    begun = time.process_time()
    for image in images:
        remove_hair(image)
    return len(images) / (time.process_time() - begun)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--sheet", type=Path, help="draws the most changed images, before and after"
    )
    arguments = parser.parse_args()
    # The thresholds were chosen on other images.
    files = sorted(arguments.folder.rglob("*.jpg"))[10::20]
    images = [decode(file.read_bytes(), 224) for file in files]
    changed = np.array([find_hair(image).mean() for image in images])
    hairiest = [images[i] for i in np.argsort(-changed)[:24]]
    result = {
        "images": len(images),
        **on_drawn_hairs(images),
        "images_left_untouched": np.mean(changed == 0),
        "mean_share_repainted": changed.mean(),
        "images_a_second_a_core": images_a_second(images),
        "images_a_second_a_core_on_the_24_hairiest": images_a_second(hairiest),
    }
    RESULT.write_text(json.dumps({k: round(v, 3) for k, v in result.items()}, indent=1) + "\n")
    print(RESULT.read_text())
    if arguments.sheet:
        pairs = [np.hstack([image, remove_hair(image)]) for image in hairiest]
        rows = [np.hstack(pairs[start : start + 4]) for start in range(0, len(pairs), 4)]
        Image.fromarray(np.vstack(rows)).save(arguments.sheet)


if __name__ == "__main__":
    main()
