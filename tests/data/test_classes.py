import pytest

from hrl_jax.data.classes import choose_classes, class_key, reconcile
from hrl_jax.errors import UserError

CLASSES = ["bcc", "df", "mel", "nv"]


@pytest.mark.parametrize(
    "names",
    [("mel", "MEL", "Melanoma "), ("AK", "akiec", "Actinic_keratosis"), ("1", "1.0", "1,0")],
)
def test_spellings_of_one_class_share_a_key(names):
    assert len(set(map(class_key, names))) == 1


def test_different_classes_keep_different_keys():
    names = ["A+", "A-", "A", "1", "-1", "1.5", "15", "non-melanoma", "melanoma", "sk", "bkl"]
    assert len(set(map(class_key, names))) == len(names)


def test_seborrheic_keratosis_joins_bkl_unless_a_source_has_both():
    assert reconcile([["BKL"], ["seborrheic_keratosis"]])["seborrheic_keratosis"] == "BKL"
    assert reconcile([["BKL", "SK"]]) == {"BKL": "BKL", "SK": "SK"}


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("", CLASSES),
        ("Melanoma, NV", ["", "", "mel", "nv"]),
        ("-df", ["bcc", "", "mel", "nv"]),
        ("mel,other=*", ["other", "other", "mel", "other"]),
        ("cancer=mel+bcc,benign=*,-df", ["cancer", "", "cancer", "benign"]),
        ("cancer=mel+bcc,*", ["cancer", "df", "cancer", "nv"]),
    ],
)
def test_classes_are_kept_dropped_and_merged(choice, expected):
    assert list(choose_classes(choice, CLASSES).values()) == expected


def test_a_name_with_a_comma_is_quoted():
    chosen = choose_classes('mel="Melanoma, NOS"+in situ,*', ["Melanoma, NOS", "in situ", "nv"])
    assert list(chosen.values()) == ["mel", "mel", "nv"]


@pytest.mark.parametrize(
    ("choice", "message"), [("mell,nv", "Did you mean mel"), ("a=mel,b=mel+nv", "mel twice")]
)
def test_a_faulty_choice_names_the_flag(choice, message):
    with pytest.raises(UserError, match=f"--classes.*{message}"):
        choose_classes(choice, CLASSES)
