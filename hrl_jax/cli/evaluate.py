"""Scores a predictions file, ours or another tool's, with 95% intervals.

The file has a column `image` and one column of probabilities a class. The data needs labels, but
no images.

Example: hrl evaluate --predictions=submission.csv --data=labels.csv --out=scores.json
"""

from dataclasses import asdict
from pathlib import Path

from absl import flags

from hrl_jax.cli.source_flags import define_source_flags, read_options
from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    def define(name: str, help_text: str) -> None:
        flags.DEFINE_string(name, "", help_text, flag_values=values)

    define("predictions", "The file to score.")
    define(
        "run",
        "The run whose model made the file: gives rows, groups and thresholds, and keeps its "
        "training images out. By default the run that the file lies in.",
    )
    define("out", "A .json file for all scores, laid out like `test` in a run's metrics.json.")
    define("split", "Score only train, validation or test; or all, even what the model has seen.")
    flags.DEFINE_float(
        "sensitivity",
        0.9,
        "The sensitivity that each class's threshold is to reach on validation. Default 0.9.",
        flag_values=values,
    )
    define("validation", "Predictions for validation images, to fix thresholds without a run.")
    flags.DEFINE_integer(
        "level",
        0,
        "Score this level of the run's tree, or of --taxonomy. 1 is the top, such as benign "
        "against malignant.",
        flag_values=values,
    )
    define_source_flags(values, test_data=False)


def run(values: flags.FlagValues) -> None:
    from hrl_jax.files import write_json
    from hrl_jax.pipeline.evaluate import evaluate
    from hrl_jax.pipeline.finished import check_not_part_of_a_run
    from hrl_jax.report.text import describe

    if not values.predictions:
        raise UserError("name the file to score with --predictions=FILE.csv.")
    out = Path(values.out).expanduser() if values.out else None
    if out:
        if out.suffix.lower() != ".json":
            raise UserError(
                f"--out is written as JSON, so its name must end in .json, unlike {out}."
            )
        check_not_part_of_a_run(out)
    scores = evaluate(
        values.predictions,
        values.data,
        run=values.run,
        split=values.split,
        sensitivity=values.sensitivity,
        validation=values.validation,
        level=values.level,
        **asdict(read_options(values)),
    )
    if out:
        write_json(out, scores)
    print(describe(scores))
