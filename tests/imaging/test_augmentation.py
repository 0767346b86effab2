import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

from hrl_jax.imaging.augmentation import DRAWS, Augmentation

IMAGE = np.random.default_rng(0).integers(40, 180, (20, 20, 3), np.uint8)


def augment(draws, **limits):
    images = np.broadcast_to(IMAGE, (len(draws), *IMAGE.shape))
    return np.asarray(jax.jit(Augmentation(**limits))(images, np.float32(draws)))


def test_without_limits_nothing_changes():
    found = augment(np.random.default_rng(1).random((3, DRAWS)))
    np.testing.assert_allclose(found, [IMAGE] * 3, atol=1e-2)


def test_flips_and_transposition_give_the_eight_symmetries():
    draws = np.random.default_rng(1).random((80, DRAWS))
    found = augment(draws, flip_horizontal=True, flip_vertical=True, transpose=True)
    expected = [np.rot90(image, turns) for image in (IMAGE, IMAGE[::-1]) for turns in range(4)]
    assert {i.round().astype(np.uint8).tobytes() for i in found} == {i.tobytes() for i in expected}


def test_rotation_matches_scipy_with_mirrored_edges():
    expected = ndimage.rotate(np.float32(IMAGE), -30, reshape=False, order=1, mode="reflect")
    np.testing.assert_allclose(augment(np.ones((1, DRAWS)), rotation=30)[0], expected, atol=0.02)


def test_the_smallest_crop_matches_pillow():
    expected = Image.fromarray(IMAGE).resize((20, 20), Image.Resampling.BILINEAR, (10, 10, 20, 20))
    found = augment(np.ones((1, DRAWS)), smallest_area=0.25)[0]
    np.testing.assert_allclose(found, expected, atol=1.01)


@pytest.mark.parametrize(
    ("change", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_changes_match_pillow(change, enhancer):
    expected = enhancer(Image.fromarray(IMAGE)).enhance(1.3)
    np.testing.assert_allclose(augment(np.ones((1, DRAWS)), **{change: 0.3})[0], expected, atol=1.5)


def test_a_change_of_hue_keeps_the_brightness():
    found = augment(np.ones((1, DRAWS)), hue=0.02)[0]
    assert np.abs(found - IMAGE).max() > 5
    np.testing.assert_allclose((found - IMAGE) @ [0.299, 0.587, 0.114], 0, atol=0.01)


def test_a_window_is_cut_out_without_resampling():
    found = augment(np.ones((1, DRAWS)), window=0.75)[0]
    np.testing.assert_allclose(found, IMAGE[5:, 5:], atol=0.01)


def test_the_inscribed_square_touches_the_edges_and_never_crosses_them():
    ramp = np.broadcast_to(np.uint8(np.arange(100) * 2)[:, None, None], (1, 100, 100, 3))
    change = Augmentation(rotation=30, inscribe=True)
    found = np.asarray(jax.jit(change)(ramp, np.ones((1, DRAWS), np.float32)))[0, :, :, 0]
    # Mirroring would bend the plane.
    assert np.abs(np.diff(found, 2, axis=0)).max() < 0.01 and np.ptp(found) > 196


@pytest.mark.parametrize(
    ("limits", "matrix", "shift"),
    [
        ({"shear": 20}, [[1, 0], [np.tan(np.radians(20)), 1]], 0),
        ({"shift": 0.1}, np.eye(2), 2),
        ({"smallest_area": 1.44, "largest_area": 1.44}, 1.2 * np.eye(2), 0),
    ],
)
def test_shear_shift_and_zooming_out_match_scipy(limits, matrix, shift):
    offset = 9.5 - np.array(matrix) @ [9.5, 9.5] + shift
    red = np.float32(IMAGE[..., 0])
    expected = ndimage.affine_transform(red, matrix, offset, order=1, mode="reflect")
    found = augment(np.ones((1, DRAWS)), **limits)[0, ..., 0]
    np.testing.assert_allclose(found, expected, atol=0.02)
