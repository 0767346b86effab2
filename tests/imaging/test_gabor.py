import jax
import numpy as np
import pytest

from hrl_jax.imaging.gabor import GaborBank

cv2 = pytest.importorskip("cv2", reason="OpenCV is the oracle: install the test extra")

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 24, 36, 3), np.uint8)


def opencv_responses(bank, image):
    grey = cv2.cvtColor(np.float32(image) / 255, cv2.COLOR_RGB2GRAY)
    # OpenCV's kernel is stored mirrored and filter2D correlates, which makes a convolution.
    kernels = [
        cv2.getGaborKernel((bank.size,) * 2, bank.sigma, theta, length, bank.gamma, bank.phase)
        for length in bank.wavelengths
        for theta in np.arange(bank.orientations) * np.pi / bank.orientations
    ]
    return np.stack([cv2.filter2D(grey, -1, kernel) for kernel in kernels], -1)


@pytest.mark.parametrize("bank", [GaborBank(), GaborBank(9, (4.0, 7.0), 3, 2.0, 0.8, 0.7)])
def test_responses_match_opencv(bank):
    expected = [opencv_responses(bank, image) for image in PIXELS]
    np.testing.assert_allclose(jax.jit(bank.responses)(PIXELS), expected, atol=2e-5)


def test_features_are_each_cells_mean_and_deviation():
    bank = GaborBank()
    cells = np.abs([opencv_responses(bank, image) for image in PIXELS]).reshape(2, 4, 6, 4, 9, 8)
    expected = [statistic(cells, (2, 4)).reshape(2, -1) for statistic in (np.mean, np.std)]
    np.testing.assert_allclose(jax.jit(bank)(PIXELS), np.hstack(expected), atol=1e-4)


def test_the_whole_bank_is_one_convolution():
    assert jax.jit(GaborBank()).lower(PIXELS).as_text().count("stablehlo.convolution") == 1
