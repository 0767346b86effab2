"""The ways in which members' probabilities become a model's. Each is a few arrays, never code.

They run on NumPy arrays, and on JAX's for an export.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.scoring.calibration import shift_prior, softmax

type Probabilities = Any  # Of the shape (batch, classes).


class Combiner:
    title: str  # Stands before a list of the members.

    def __call__(self, members: Sequence[Probabilities]) -> Probabilities:
        raise NotImplementedError

    def class_in(self, member: int, label: int) -> int | None:
        """The member's class whose evidence speaks for the model's class `label`, if any."""
        return label


@dataclass(frozen=True, eq=False)
class Mean(Combiner):
    """The mean probability, once every member assumes the same class frequencies."""

    assumed: Float[np.ndarray, "members classes"]
    prior: Float[np.ndarray, " classes"]
    title = "the mean of "

    def __call__(self, members: Sequence[Probabilities]) -> Probabilities:
        pairs = zip(members, self.assumed, strict=True)
        return sum(shift_prior(member, own, self.prior) for member, own in pairs) / len(members)


@dataclass(frozen=True, eq=False)
class Spread(Combiner):
    """Shares the probability of each of one member's classes among the model's."""

    shares: Float[np.ndarray, "trained classes"]
    title = ""

    def __call__(self, members: Sequence[Probabilities]) -> Probabilities:
        return (members[0][:, :, None] * self.shares).sum(axis=1)

    def class_in(self, member: int, label: int) -> int:
        return int(self.shares[:, label].argmax())


@dataclass(frozen=True, eq=False)
class Tasks(Combiner):
    """Each member tells one class from the rest. The other classes share what remains, if any.

    Every task's column is that member's own answer, so a row may sum to more than 1.
    """

    columns: Int[np.ndarray, " members"]
    rest: Float[np.ndarray, " classes"]
    title = "one class against the rest by "

    def __call__(self, members: Sequence[Probabilities]) -> Probabilities:
        answers, eye = [member[:, 1:] for member in members], np.eye(len(self.rest))
        total: Probabilities = sum(answers)
        remainder = (1 - total).clip(0, None)
        return remainder * self.rest + sum(
            answer * eye[column] for answer, column in zip(answers, self.columns, strict=True)
        )

    def class_in(self, member: int, label: int) -> int | None:
        if label not in self.columns:
            return 0
        return 1 if label == self.columns[member] else None


@dataclass(frozen=True, eq=False)
class Stack(Combiner):
    """PCA of the joined probabilities, then an RBF SVM for each pair of classes.

    A class's score is its smallest margin over another. Unlike a count of votes that is
    continuous, and a class that wins all its votes still has the highest.
    """

    mean: Float[np.ndarray, " inputs"]
    components: Float[np.ndarray, "kept inputs"]
    support: Float[np.ndarray, "vectors kept"]
    gamma: Float[np.ndarray, "1"]
    duals: Float[np.ndarray, "vectors classes classes"]  # Of one class against another.
    intercepts: Float[np.ndarray, "classes classes"]
    temperature: Float[np.ndarray, "1"]
    title = "an SVM on "

    def scores(self, members: Sequence[Probabilities]) -> Any:
        xp = members[0].__array_namespace__()
        x = (xp.concat(members, axis=1) - self.mean) @ self.components.T
        distances = (x**2).sum(1)[:, None] - 2 * x @ self.support.T + (self.support**2).sum(1)
        kernel = xp.exp(-self.gamma * distances)
        return (xp.tensordot(kernel, self.duals, axes=1) + self.intercepts).min(axis=2)

    def __call__(self, members: Sequence[Probabilities]) -> Probabilities:
        return softmax(self.scores(members) / self.temperature)


COMBINERS = {kind.__name__: kind for kind in (Mean, Spread, Tasks, Stack)}
