"""Labels and predictions at one level of a tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.classes import class_key
from hrl_jax.data.taxonomy import Lineage, Merger, at_level
from hrl_jax.data.taxonomy_sources import find_tree
from hrl_jax.pipeline.predictions import Predictions


@dataclass(frozen=True)
class Level:
    number: int  # 0 leaves the classes as they are.
    taxonomy: str
    own_trees: Sequence[Sequence[Lineage]]  # The run's and the data's.

    def merger(self, classes: Sequence[str]) -> Merger:
        if not self.number:
            return Merger.keeping(classes)
        return at_level(find_tree(self.taxonomy, classes, *self.own_trees), self.number)

    def of_labels(self, catalog: Catalog) -> Catalog:
        return self.merger(catalog.classes).relabelled(catalog)

    def of_predictions(self, file: Predictions, classes: Sequence[str]) -> Predictions:
        """A file that already has the level's `classes` stays as it is."""
        if not self.number or set(map(class_key, file.classes)) == set(map(class_key, classes)):
            return file
        merger = self.merger(file.classes)
        return replace(file, classes=merger.names, probabilities=file.probabilities @ merger.matrix)
