import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

import hrl_jax
from hrl_jax.errors import UserError
from hrl_jax.inference.gradcam import class_activation
from hrl_jax.inference.model import Model
from tests.inference.tiny_models import CLASSES, fine_tuned, pictures, save_model, save_pictures


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("run") / "model")


@pytest.fixture(scope="module")
def plain(folder):
    probabilities = hrl_jax.load(folder).predict(pictures(4))
    assert np.ptp(probabilities, axis=0).min() > 0.01  # Or the tests below could not fail.
    return probabilities


def test_paths_pillow_images_arrays_and_a_folder_give_the_same(folder, plain, tmp_path):
    model, images = hrl_jax.load(folder.parent), pictures(4)
    paths = save_pictures(tmp_path / "images", 4)
    mixed = [str(paths[0]), images[1], np.asarray(images[2]), paths[3]]
    for given in (mixed, iter(paths), np.stack(images), tmp_path / "images"):
        np.testing.assert_array_equal(model.predict(given), plain)
    assert model.predict([]).shape == (0, 3)


def test_an_image_alone_gives_what_it_gives_in_a_batch(folder, plain):
    np.testing.assert_allclose(hrl_jax.load(folder).predict(pictures(4)[2]), plain[2:3], atol=1e-5)


def test_every_image_is_predicted_once_across_batches(folder, plain, monkeypatch):
    monkeypatch.setattr(Model, "batch_size", lambda self, images: 4)
    order = np.random.default_rng(0).integers(4, size=11)
    images = [pictures(4)[index] for index in order]
    np.testing.assert_allclose(
        hrl_jax.load(folder, folder).predict(images), plain[order], atol=1e-5
    )


def test_probabilities_are_the_calibrated_head_of_the_embedding(folder, plain):
    weights = fine_tuned().weights
    embeddings = hrl_jax.load(folder).embed(pictures(4))
    odds = np.exp((embeddings @ weights["head/weight"].T + weights["head/bias"]) / 1.5)
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), plain, atol=1e-5)


def test_augmentation_averages_the_logits_of_four_flips(folder):
    image = pictures(1)[0].resize((64, 64))
    flips = [image, ImageOps.flip(image), ImageOps.mirror(image), image.rotate(180)]
    odds = np.exp(np.log(hrl_jax.load(folder).predict(flips)).mean(0))
    averaged = hrl_jax.load(folder, test_time_augmentation=True).predict(image)
    np.testing.assert_allclose(averaged[0], odds / odds.sum(), atol=1e-5)


def test_frequencies_adjust_by_bayes_rule(folder, plain):
    model = hrl_jax.load(folder, class_frequencies={"nv": 90, "Melanoma": 2, "bcc": 8})
    odds = plain * [8, 2, 90]
    np.testing.assert_allclose(model.predict(pictures(4)), odds / odds.sum(1, keepdims=True))
    with pytest.raises(UserError, match="lack bcc, nv"):
        hrl_jax.load(folder, class_frequencies={"mel": 1})


def test_models_are_averaged_by_class_name_under_one_set_of_frequencies(folder, plain, tmp_path):
    other = save_model(
        tmp_path / "other", fine_tuned(1), classes=("NV", "BCC", "MEL"), class_prior=(0.7, 0.2, 0.1)
    )
    odds = (hrl_jax.load(other).predict(pictures(4)) / [0.7, 0.2, 0.1])[:, [1, 2, 0]]
    both = hrl_jax.load(folder, other)
    assert both.classes == CLASSES
    expected = (plain + odds / odds.sum(1, keepdims=True)) / 2
    np.testing.assert_allclose(both.predict(pictures(4)), expected)
    with pytest.raises(UserError, match="same classes"):
        hrl_jax.load(folder, save_model(other, classes=("a", "b", "c")))


@pytest.mark.parametrize("array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_an_ambiguous_array_is_refused(folder, array):
    with pytest.raises(UserError, match="must be uint8"):
        hrl_jax.load(folder).predict(array)


def test_a_missing_or_damaged_model_is_named(folder, tmp_path):
    with pytest.raises(UserError, match="no model in"):
        hrl_jax.load(tmp_path)
    (tmp_path / "model.json").write_bytes((folder / "model.json").read_bytes())
    (tmp_path / "member0.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="not a whole model"):
        hrl_jax.load(tmp_path)


def test_gradcam_of_a_linear_head_is_the_class_activation_map():
    """Selvaraju et al. prove that it is, after average pooling."""
    function, weights = fine_tuned()
    pixels, classes = np.stack([image.resize((64, 64)) for image in pictures(3)]), np.arange(3)

    @jax.jit
    def both(weights):
        return function.stages(weights, pixels)[-1], class_activation(
            function, weights, pixels, classes
        )

    last, maps = both(weights)
    head = weights["head/weight"] - weights["head/weight"].mean(0)
    expected = np.maximum(np.einsum("bijk,bk->bij", last, head), 0) / 4
    assert expected.max() > 0
    np.testing.assert_allclose(maps, expected, atol=1e-5)


def test_an_overlay_is_hottest_where_the_evidence_is(tmp_path):
    member = fine_tuned()
    member.weights["head/weight"] = np.outer([0, 1, 0], np.ones(512)).astype(np.float32) / 512
    image = Image.new("RGB", (64, 64), (124, 116, 104))  # The backbone's zero.
    image.paste((0, 255, 0), (44, 44, 64, 64))
    [heated] = hrl_jax.load(save_model(tmp_path / "model", member)).gradcam(image, "mel", size=32)
    yellow = np.asarray(heated, int) @ [1, 1, -2]
    assert yellow[28, 28] > max(yellow[3, 3], yellow[3, 28], yellow[28, 3])
