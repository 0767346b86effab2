"""Does HRL converge sooner than plain training? Runs every arm whose result is not yet on disk.

    python -m experiments.convergence --data=ISIC2017 --out=runs/study-isic2017

Run it once more with --seconds on an idle machine, which times each arm instead.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from experiments.convergence import runs
from experiments.convergence.analysis import read_results
from experiments.convergence.protocol import ARMS, PLAIN, Study
from experiments.convergence.tables import markdown, plot
from experiments.given_split import is_isic2017, split_catalog, split_fingerprint
from experiments.processes import in_own_process
from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.errors import UserError
from hrl_jax.files import write_json, write_text


def fix_study(arguments: argparse.Namespace, catalog: Catalog) -> Study:
    """Written before the first run, and the same for every later one in that folder."""
    if missing := set(SPLITS) - set(catalog.splits):
        raise UserError(f"{arguments.data} has no {missing.pop()} images, which the study needs.")
    path = arguments.out / "study.json"
    before = json.loads(path.read_bytes()) if path.exists() else {}
    study = Study(
        *(arguments.model, arguments.weights, arguments.size, arguments.epochs),
        score="isic2017_mean_auc" if is_isic2017(catalog) else "balanced_accuracy",
        split=split_fingerprint(catalog),
        precision=before.get("precision") or in_own_process(runs.native_precision),
    )
    fixed = asdict(study) | before
    if changed := [key for key, value in asdict(study).items() if fixed[key] != value]:
        raise UserError(f"{path} was made with another {changed[0]}. Give a new --out.")
    write_json(path, fixed)
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="any source that hrl train takes")
    parser.add_argument("--out", required=True, type=Path, help="the folder for the results")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--weights", default="", help="as model.weights")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seconds", action="store_true", help="time two epochs of each arm")
    arguments = parser.parse_args()
    catalog = in_own_process(split_catalog, arguments.data, arguments.out / "links.npz")
    study, folder = fix_study(arguments, catalog), arguments.out
    measure = runs.curves
    if arguments.seconds:
        measure = runs.seconds
        study = replace(study, precision=in_own_process(runs.native_precision))
    for seed in arguments.seeds:
        for name in dict.fromkeys([PLAIN, *arguments.arms]):
            path = folder / f"{name}-{'seconds' if arguments.seconds else seed}.json"
            if not path.exists():
                write_json(path, in_own_process(measure, study, ARMS[name], seed, catalog))
    if PLAIN in (results := read_results(folder)):
        plot(results, folder / "curves.svg")
        write_text(folder / "tables.md", markdown(results))
        print(markdown(results))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
