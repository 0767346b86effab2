"""What `default` makes of small and lopsided sets, drawn from HAM10000.

    python -m experiments.small_sets HAM10000

Each set is split as any other. Its test set is about 300 further lesions, one image of each.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import hrl_jax
from experiments.output import table
from hrl_jax.data.catalog import Catalog
from hrl_jax.data.sources import read_catalog
from hrl_jax.data.tables import write_table
from hrl_jax.files import write_json

_SETS = (
    {"mel": 14, "nv": 14, "bcc": 12},
    {"mel": 70, "nv": 70, "bcc": 70},
    {"mel": 25, "nv": 300},
)
_RECIPES = {
    "default": ("default", {}),
    "train.few_images=0": ("default", {"train.few_images": 0}),
    "closed_form": ("closed_form", {}),
}
_SIZE, _TEST_IMAGES = 112, 300
_SEED = 1  # The settings were chosen on other draws.
_SCORES = ("balanced_accuracy", "mean_auc")


def draw(catalog: Catalog, counts: dict[str, int], path: Path) -> None:
    generator, rows = np.random.default_rng(_SEED), []
    lesions = np.unique(catalog.groups, return_index=True)[1]
    for name, count in counts.items():
        own = generator.permutation(lesions[catalog.labels[lesions] == catalog.classes.index(name)])
        for place, row in enumerate(own[: count + _TEST_IMAGES // len(counts)]):
            rows.append((catalog.files[row], name, "" if place < count else "test"))
    write_table(path, ("image", "label", "split"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HAM10000's folder, unpacked")
    catalog, results = read_catalog(parser.parse_args().data.resolve()), {}
    for counts in _SETS:
        title = ", ".join(f"{count} {name}" for name, count in counts.items())
        results[title] = {}
        with tempfile.TemporaryDirectory() as scratch:
            draw(catalog, counts, labels := Path(scratch, "labels.csv"))
            for name, (config, changes) in _RECIPES.items():
                overrides = changes | {"data.image_size": _SIZE}
                run = hrl_jax.train(
                    labels, config=config, workdir=Path(scratch, name), overrides=overrides
                )
                results[title][name] = {key: round(run.metrics["test"][key], 3) for key in _SCORES}
    write_json(Path(__file__).parent / "results" / "small_sets.json", results)
    rows = (
        [title, *(" / ".join(f"{s:.3f}" for s in scores.values()) for scores in own.values())]
        for title, own in results.items()
    )
    print(table(["Images", *(f"`{name}`" for name in _RECIPES)], rows))


if __name__ == "__main__":
    main()
