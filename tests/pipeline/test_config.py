import pytest

from hrl_jax import UserError, load_config
from hrl_jax.pipeline.deep import make_recipe


def test_the_papers_config_has_nothing_that_would_hide_its_effect():
    hrl, baseline = load_config("hrl"), load_config("baseline")
    assert (hrl.model.name, hrl.train.optimizer, hrl.train.batch_size) == ("resnet50", "sgd", 32)
    assert not (hrl.train.class_correction or hrl.model.closed_form_start)
    assert not hrl.test_time_augmentation and hrl.spil.enabled
    hrl.spil.enabled = False
    assert hrl == baseline


@pytest.mark.parametrize("text", ["(0.8, 0.2, 0)", "0.8,0.2,0", "[.8,.2,0]", (0.8, 0.2, 0)])
def test_values_are_read_as_people_type_them(text):
    config = load_config(overrides={"data.split_fractions": text, "spil.enabled": "False"})
    assert (config.data.split_fractions, config.spil.enabled) == ((0.8, 0.2, 0.0), False)


def test_the_default_rate_follows_the_backbone_unless_one_is_given():
    def rate(**changes):
        return make_recipe(load_config("default", changes)).optimizer.learning_rate

    vit = {"model.name": "vit_small_patch14_dinov2"}
    assert (rate(), rate(**vit)) == (3e-4, 1e-5)
    assert rate(**vit, **{"train.learning_rate": 0.002}) == 0.002


def test_a_users_file_needs_only_what_differs(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(): return ConfigDict({'train': {'epochs': 3}})"
    )
    assert load_config(path) == load_config("hrl", {"train.epochs": 3})
    path.write_text("def get_config(): return 1 / 0")
    with pytest.raises(UserError, match=r"mine\.py failed as a config \(ZeroDivisionError"):
        load_config(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", 3, "Did you mean train.epochs?"),
        ("epochs", 3, "Did you mean train.epochs?"),
        ("model.name", "resnet81", "Did you mean resnet18?"),
        ("train.epochs", "2.5", "takes a whole number"),
        ("train.batch_size", 0, "must be at least 1"),
        ("train.learning_rate", "nan", "must be 0 or more"),
        ("data.image_size", 8, "at least 32"),
        ("data.split_fractions", "1,0,0", "keep a validation share"),
    ],
)
def test_a_bad_key_or_value_is_named_with_its_fix(key, value, message):
    with pytest.raises(UserError) as error:
        load_config(overrides={key: value})
    assert message in str(error.value)
