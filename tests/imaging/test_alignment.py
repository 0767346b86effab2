import numpy as np
import pytest
from PIL import Image, ImageFilter

from hrl_jax.imaging.alignment import align, correlate
from hrl_jax.imaging.keypoints import blur, find_keypoints, sample
from hrl_jax.imaging.sharpness import BLURRY_BELOW, sharpness
from tests.drawn_skin import batch, cluttered, skin


def test_blur_and_sampling_agree_with_scipy():
    from scipy import ndimage

    rng = np.random.default_rng(0)
    image = rng.random((90, 90), np.float32)
    inner = np.s_[12:-12, 12:-12]
    expected = ndimage.gaussian_filter(image, 2.3)
    np.testing.assert_allclose(blur(image, 2.3)[inner], expected[inner], atol=1e-4)
    x, y = rng.uniform(0, 88, (2, 50))
    expected = ndimage.map_coordinates(image, [y, x], order=1)
    found = sample(np.stack([1 - image, image]), np.array(1), x + 1j * y)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_gaussian_spot_is_found_at_its_place_and_scale():
    y, x = np.indices((160, 160))
    grey = 200 - 30 * np.exp(-((x - 70.3) ** 2 + (y - 88.6) ** 2) / (2 * 3.3**2))
    pixels = np.repeat(grey.round().astype(np.uint8)[None, ..., None], 3, axis=-1)
    places, frames, _ = find_keypoints(pixels)
    nearest = np.abs(places[0] * 160 + (79.5 + 79.5j) - (70.3 + 88.6j))
    assert nearest.min() < 0.3
    assert abs(frames[0, nearest.argmin()]) * 160 == pytest.approx(3.3, rel=0.15)


@pytest.mark.parametrize("seed", range(12))
def test_the_map_that_opencv_applied_is_recovered(seed):
    cv2 = pytest.importorskip("cv2")
    rng = np.random.default_rng(seed)
    first = batch(skin(seed, (200, 200)))
    matrix = cv2.getRotationMatrix2D((79.5, 79.5), rng.uniform(0, 360), rng.uniform(0.65, 1.6))
    stretch = rng.uniform(0.85, 1.15) * (-1) ** seed  # Negative is a mirror.
    matrix = matrix @ [[stretch, 0, 79.5 * (1 - stretch)], [0, 1, 0], [0, 0, 1]]
    matrix[:, 2] += rng.uniform(-10, 10, 2)
    second = (cv2.warpAffine(first[0], matrix, (160, 160)) * 0.8).astype(np.uint8)[None]

    maps, matches = align(find_keypoints(first), find_keypoints(second))

    points = np.array([[60, 60, 1], [100, 65, 1], [80, 100, 1]])
    source, target = ((p - 79.5) @ [1, 1j] / 160 for p in (points[:, :2], points @ matrix.T))
    mapped = maps[0, 0] * source + maps[0, 1] * source.conj() + maps[0, 2]
    assert np.abs(mapped - target).max() * 160 < 1
    assert matches[0] >= 15
    assert correlate(first, second, maps).overall[0] > 0.8


def test_a_blank_image_matches_nothing_not_even_itself():
    blank = batch(*(Image.new("RGB", (9, 9), colour) for colour in ("black", "pink")))
    maps, matches = align(find_keypoints(blank), find_keypoints(blank))
    assert not matches.any()
    assert np.abs(correlate(blank, blank, maps)).max() < 0.01


def test_blur_lowers_sharpness_and_low_contrast_does_not():
    image = skin(0)
    pale = Image.blend(image, Image.new("RGB", image.size, "pink"), 0.7)
    blurred = [image.filter(ImageFilter.GaussianBlur(radius)) for radius in (2.5, 5, 20)]
    assert (sharpness(batch(image, pale, cluttered(image))) > BLURRY_BELOW).all()
    assert (sharpness(batch(*blurred, Image.new("RGB", (9, 9)))) < BLURRY_BELOW).all()
