import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from experiments.hair import on_drawn_hairs, with_hairs
from hrl_jax.data import hair
from hrl_jax.data.decoding import decode, method
from hrl_jax.data.store import open_store
from hrl_jax.inference.images import decode_each
from tests.drawn_skin import skin


def bare(seed=0, size=224):
    return np.asarray(skin(seed, (size, size)))


def test_the_top_hat_equals_opencvs():
    red, square = bare()[..., 0].copy(), np.ones((7, 7), np.uint8)
    lacking, closed = (
        cv2.morphologyEx(red, k, square) for k in (cv2.MORPH_BLACKHAT, cv2.MORPH_CLOSE)
    )
    np.testing.assert_allclose(hair.top_hat(red, 3), lacking / (closed + 32.0), atol=1e-6)


def test_inpainting_restores_a_harmonic_function():
    y, x = np.indices((15, 15))
    truth = np.stack([x * y, 3 * x + 5 * y, 100 + (x - 7) ** 2 - (y - 7) ** 2], -1).astype(np.uint8)
    holes = np.hypot(x - 7, y - 7) < 6
    np.testing.assert_array_equal(hair.inpaint(truth * ~holes[..., None], holes), truth)


@pytest.mark.parametrize("size", [112, 224, 448])
def test_drawn_hairs_go(size):
    found = on_drawn_hairs([bare(seed, size) for seed in range(2)])
    assert found["hair_pixels_found"] > 0.9
    assert found["error_after"] < found["error_before"] / 5


def test_hairs_drawn_on_real_images_go(real_data):
    files = sorted((real_data / "ham10000").rglob("*.jpg"))[5::1000]
    found = on_drawn_hairs([decode(file.read_bytes(), 224) for file in files])
    assert found["hair_pixels_found"] > 0.95
    assert found["error_after"] < found["error_before"] / 10


def test_pigment_dots_and_vessels_stay():
    image = Image.fromarray(bare())
    draw = ImageDraw.Draw(image)
    for centre in np.random.default_rng(0).uniform(70, 150, (20, 2)):
        draw.circle(centre.tolist(), 2, fill=(40, 25, 20))
    draw.line((10, 10, 200, 30), fill=(220, 60, 70), width=2)
    np.testing.assert_array_equal(hair.remove_hair(np.asarray(image)), image)


@pytest.mark.parametrize(("size", "level"), [(1, 9), (5, 0), (64, 0), (64, 255)])
def test_blank_and_tiny_images_stay(size, level):
    assert (hair.remove_hair(np.full((size, size, 3), level, np.uint8)) == level).all()


def test_it_is_cached_and_prediction_sees_what_training_saw(tmp_path, monkeypatch):
    hairy, file = with_hairs(bare(), 0)[0], tmp_path / "hairy.png"
    Image.fromarray(hairy).save(file)
    view = 224, method("squash", remove_hair=True)
    np.testing.assert_array_equal(open_store([file], 224).pixels[0], hairy)
    stored = open_store([file], *view).pixels[0]
    assert np.abs(stored - bare().astype(int)).mean() < 1
    np.testing.assert_array_equal(list(decode_each([file, hairy], [view])), [[stored]] * 2)
    monkeypatch.delattr(hair, "remove_hair")
    np.testing.assert_array_equal(open_store([file], *view).pixels[0], stored)
