"""Cold seconds to an expert's validation AUC. Runs every trial whose result is not yet on disk.

    python -m experiments.recipe --data=HAM10000 --out=runs/race-ham10000

The machine must be idle, since every trial is timed.
"""

import argparse
import json
import sys
from pathlib import Path

from experiments.given_split import split_catalog, split_fingerprint
from experiments.output import machine, table
from experiments.processes import in_own_process
from experiments.recipe import trial
from experiments.recipe.race import Result, best_rate, mean, race
from experiments.recipe.source_changes import CHANGES
from hrl_jax import load_config
from hrl_jax.console import say
from hrl_jax.errors import UserError
from hrl_jax.files import fingerprint, write_json, write_text
from hrl_jax.models.backbones import find_backbone


def markdown(contestants: dict[str, list[Result]]) -> str:
    expert, rows = next(iter(contestants.values())), []
    for title, runs in contestants.items():
        settings, seconds = runs[0]["settings"], mean(runs, "seconds")
        rows.append(
            [
                *(title, str(settings.get("epochs") or settings["train.epochs"])),
                *(f"{mean(runs):.4f}", f"{mean(runs, 'balanced_accuracy'):.3f}"),
                *(f"{seconds:,.0f}", f"{seconds / mean(expert, 'seconds'):.2f}"),
                *(f"{mean(runs, change) - mean(runs):+.4f}" for change in CHANGES),
            ]
        )
    header = ["Run", "Epochs", "Mean AUC", "Balanced accuracy", "Seconds", "Share"]
    return table([*header, *map(str.capitalize, CHANGES)], rows) + "\n"


def main() -> None:
    default = load_config()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="any source that hrl train takes")
    parser.add_argument("--out", required=True, type=Path, help="the folder for the results")
    parser.add_argument("--model", default=default.model.name)
    parser.add_argument("--size", type=int, default=default.data.image_size)
    parser.add_argument("--rate", type=float, help="the expert's, which is otherwise searched for")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    backbone, folder = find_backbone(arguments.model), arguments.out
    if not backbone.is_in_timm:
        raise UserError(f"timm has no {arguments.model}. Give another --model.")
    catalog = in_own_process(split_catalog, arguments.data, folder / "links.npz")
    split = split_fingerprint(catalog)

    def run(wanted: trial.Trial) -> Result:
        # Another split, machine or `default` makes it another trial.
        recipe = default.to_json() if wanted.side == "ours" else ""
        path = folder / f"{wanted.side}-{fingerprint(wanted, split, machine(), recipe)}.json"
        if not path.exists():
            write_json(path, result := in_own_process(trial.cold, wanted, catalog))
            say(f"{wanted}: mean AUC {result['mean_auc']:.4f} in {result['seconds']:,.0f} s")
        return json.loads(path.read_bytes())

    network = {"model": f"{arguments.model}.{backbone.tag}", "size": arguments.size}
    rate = arguments.rate or best_rate(run, network, backbone.tuning_rate)
    text = markdown(race(run, network, rate, arguments.seeds))
    write_text(folder / "race.md", text)
    print(text)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
