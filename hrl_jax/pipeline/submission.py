"""The exact columns and ids that the ISIC challenges ask for."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hrl_jax.data.classes import class_key
from hrl_jax.data.listing import image_stem
from hrl_jax.errors import UserError, some, suggest

COLUMNS = {
    "isic2017": ("melanoma", "seborrheic_keratosis"),
    "isic2018": ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"),
    "isic2019": ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"),
}
_NEVER_TRAINED = "UNK"  # The 2019 training set has no such image, so models give it 0.


def submission_columns(
    challenge: str, classes: Sequence[str]
) -> tuple[tuple[str, ...], Float[np.ndarray, "classes columns"]]:
    """The challenge's header, and the matrix that takes a model's probabilities to it."""
    if challenge not in COLUMNS:
        raise UserError(f"--submission cannot be {challenge!r}. {suggest(challenge, COLUMNS)}")
    header = COLUMNS[challenge]
    picks = np.array([[class_key(own) == class_key(name) for name in header] for own in classes])
    found = zip(header, picks.any(axis=0), strict=True)
    if missing := [name for name, has in found if not has and name != _NEVER_TRAINED]:
        raise UserError(
            f"{challenge} asks for {some(missing, 10)}, which the model lacks. "
            f"Its classes are {some(classes, 10)}."
        )
    return header, picks.astype(float)


def submission_ids(ids: np.ndarray) -> np.ndarray:
    """Without folders and extensions."""
    bare = [image_stem(posixpath.basename(name)) for name in ids.tolist()]
    if twice := [name for name, count in Counter(bare).items() if count > 1]:
        raise UserError(
            f"a submission names images without their folders, and two are {some(twice)}."
        )
    return np.array(bare)
