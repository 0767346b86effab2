"""All that a config trains on one split: one model, or members that are then combined."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from ml_collections import ConfigDict

from hrl_jax.console import say
from hrl_jax.data.classes import class_key, plain_key
from hrl_jax.data.decoding import View
from hrl_jax.data.taxonomy import Merger
from hrl_jax.errors import UserError, some
from hrl_jax.files import fingerprint
from hrl_jax.inference.combiners import Tasks
from hrl_jax.inference.model import Model, mean_of, spread_over
from hrl_jax.models.network import Weights
from hrl_jax.models.weights import weights_digest
from hrl_jax.pipeline.config import members_of
from hrl_jax.pipeline.dataset import Dataset, timed
from hrl_jax.pipeline.exposure import Exposure
from hrl_jax.pipeline.finished import FinishedRun
from hrl_jax.pipeline.learner import Learner, Trained, is_balanced, joined, stacked
from hrl_jax.pipeline.predictions import match_names
from hrl_jax.pipeline.split_outputs import split_probabilities
from hrl_jax.pipeline.training_folder import TrainingFolder

_SPELLINGS = (str, plain_key, class_key)


@dataclass(frozen=True)
class Reused:
    """A finished run as a member. It learns nothing more."""

    run: FinishedRun
    model: Model
    task = ""

    @classmethod
    def of(cls, folder: str) -> Self:
        run = FinishedRun(Path(folder))
        return cls(run, Model.load(run.folder / "model"))

    @property
    def views(self) -> list[View]:
        return self.model.views

    @property
    def starting_weights(self) -> list[Weights]:
        return [member.weights for member, _ in self.model.all_members()]

    def model_for(self, classes: tuple[str, ...]) -> Model:
        order = match_names(self.model.classes, classes, _SPELLINGS)
        if sorted(order) != list(range(len(classes))):
            raise UserError(
                f"the member {self.run.folder} has the classes {some(self.model.classes, 10)}, "
                f"but the data has {some(classes, 10)}. Use the --label and --classes of its run."
            )
        if self.model.classes == classes:
            return self.model
        return spread_over(classes, self.model, np.eye(len(classes))[order])

    def fit(self, dataset: Dataset, _: TrainingFolder) -> Trained:
        model = self.model_for(dataset.split.catalog.classes)
        with timed(dataset.seconds, "Prediction"):
            return Trained(model, split_probabilities(model, dataset, "validation"))


@dataclass(frozen=True)
class Plan:
    config: ConfigDict
    members: tuple[Learner | Reused, ...]

    @classmethod
    def of(cls, config: ConfigDict) -> Self:
        members = members_of(config) or [config]
        built = (Reused.of(m) if isinstance(m, str) else Learner.of(m) for m in members)
        return cls(config, tuple(built))

    @property
    def learners(self) -> list[Learner]:
        return [member for member in self.members if isinstance(member, Learner)]

    @property
    def reused(self) -> list[Reused]:
        return [member for member in self.members if isinstance(member, Reused)]

    @property
    def views(self) -> list[View]:
        return [view for member in self.members for view in member.views]

    @property
    def weights_fingerprint(self) -> str:
        return fingerprint([weights_digest(w) for m in self.members for w in m.starting_weights])

    @property
    def exposure(self) -> Exposure:
        """What the members that are already trained have seen."""
        return Exposure([row for member in self.reused for row in member.run.exposure.rows])

    def check(self, dataset: Dataset) -> None:
        """Refuses data that some member, or the SVM, would fail on after others had trained."""
        classes = dataset.split.catalog.classes
        for member in self.reused:
            member.model_for(classes)
        labels = dataset.labels("validation")
        answers = [labels == label for label in self._by_task(classes)] or [labels]
        configs = [self.config, *(learner.config for learner in self.learners)]
        stacks = any(config.ensemble.combine == "svm" for config in configs)
        if stacks and any(len(set(own)) < 2 for own in answers):
            raise UserError(
                "the SVM is fitted on validation, which needs images of two classes or more. "
                "Raise its share in data.split_fractions, or set ensemble.combine=mean."
            )

    def fit(self, dataset: Dataset, folder: TrainingFolder) -> Trained:
        classes = dataset.split.catalog.classes
        tasks = self._by_task(classes)
        if not tasks:
            return self._combined(list(range(len(self.members))), dataset, folder)
        # The tasks' answers add up only if all assume the same class frequencies.
        counts = np.bincount(dataset.labels("train"), minlength=len(classes)).clip(0.5)
        balanced = any(is_balanced(learner.config) for learner in self.learners)
        prior = np.full(len(classes), 1 / len(classes)) if balanced else counts / counts.sum()
        answers = []
        for label, indices in tasks.items():
            name, is_it = classes[label], (np.arange(len(classes)) == label).astype(int)
            binary = dataset.relabelled(Merger((f"not {name}", name), is_it))
            answers.append(self._combined(indices, binary, folder, np.bincount(is_it, prior)))
        rest = prior * ~np.isin(np.arange(len(classes)), list(tasks))
        combiner = Tasks(np.array(list(tasks)), rest / (rest.sum() or 1))
        models = tuple(answer.model for answer in answers)
        return joined(Model(classes, models, tuple(prior.tolist()), combiner=combiner), answers)

    def _combined(
        self,
        indices: list[int],
        dataset: Dataset,
        folder: TrainingFolder,
        prior: np.ndarray | None = None,
    ) -> Trained:
        if self.config.ensemble.members:
            members = []
            for index in indices:
                say(f"Member {index + 1} of {len(self.members)}.")
                members.append(self.members[index].fit(dataset, folder.part(f"member{index}")))
            model = mean_of([member.model for member in members])
            if self.config.ensemble.combine == "svm":
                model = stacked(self.config, model, [m.validation for m in members], dataset)
            trained = joined(model, members)
        else:
            trained = self.members[0].fit(dataset, folder)
        return trained if prior is None else joined(mean_of([trained.model], [*prior]), [trained])

    def _by_task(self, classes: tuple[str, ...]) -> dict[int, list[int]]:
        """The members that tell each class from the rest."""
        tasks = defaultdict(list)
        for index, member in enumerate(self.members):
            if not member.task:
                continue
            names = member.task.split("|")
            found = [match_names([name], classes, _SPELLINGS)[0] for name in names]
            if max(found) < 0:
                raise UserError(
                    f"model.task is {names[0]}, but the data's classes are {some(classes, 10)}. "
                    "Name one of them, or give --config.model.task= to learn all at once."
                )
            tasks[int(next(label for label in found if label >= 0))].append(index)
        return tasks
