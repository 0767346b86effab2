"""Labels new images with a trained model. Without --out, prints a table.

Example: hrl predict --model=runs/first --data=new_images --out=predictions.csv
"""

import gc
import re
from dataclasses import fields
from typing import Any

from absl import flags

from hrl_jax.data.options import ReadOptions
from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    def define(name: str, help_text: str, default: str = "") -> None:
        flags.DEFINE_string(name, default, help_text, flag_values=values)

    flags.DEFINE_multi_string(
        "model",
        [],
        "A run's folder, or its model/ folder. Repeat it to average several models.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "data",
        [],
        "One image, a folder, a table or a zip. Labels are not needed.",
        flag_values=values,
    )
    define("out", "The CSV file to write: `image`, then one probability a class.")
    define(
        "submission", "isic2017, isic2018 or isic2019: write --out with that challenge's columns."
    )
    define(
        "class_frequencies",
        "Adjusts the probabilities to your population: a share or a count for every class, as in "
        "mel=2%,bcc=8%,nv=90%.",
    )
    flags.DEFINE_bool(
        "test_time_augmentation",
        None,
        "Average over each image's four flips, at four times the cost; --notest_time_augmentation "
        "does not. By default, as the model was scored.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "level",
        0,
        "Predict this level of the model's tree, or of --taxonomy. 1 is the top, such as benign "
        "against malignant.",
        flag_values=values,
    )
    define("gradcam", "A folder for each image's Grad-CAM overlay, for its most probable class.")
    define(
        "precision", "float32, the default; or auto, for bfloat16 where it is faster.", "float32"
    )
    for option in fields(ReadOptions):
        if option.name in ("taxonomy", "image_column", "image_folder"):
            define(option.name, option.metadata["help"])


def run(values: flags.FlagValues) -> None:
    if not values.model or len(values.data) != 1:
        raise UserError("give --model=RUN and one --data=SOURCE, such as an image or a folder.")
    if values.submission and not values.out:
        raise UserError("--submission needs --out=FILE.csv.")
    # Importing and tracing make lasting objects; collecting among them is a fifth of the start.
    gc.set_threshold(100_000)
    from hrl_jax.pipeline.predict import predict, start_labelling
    from hrl_jax.report.text import prediction_lines

    passed = ("gradcam", "image_column", "image_folder", "precision", "test_time_augmentation")
    options: dict[str, Any] = {name: values[name].value for name in (*passed, "level", "taxonomy")}
    if values.class_frequencies:
        options["class_frequencies"] = _parse_frequencies(values.class_frequencies)
    if values.out:
        predict(values.model, values.data[0], values.out, submission=values.submission, **options)
        return
    labelling = start_labelling(values.model, values.data[0], **options)
    for line in prediction_lines(labelling.ids, labelling.classifier.classes, labelling):
        print(line)
    labelling.check()


def _parse_frequencies(text: str) -> dict[str, float]:
    from hrl_jax.data.tables import parse_number

    # A comma divides two classes only where an equals sign follows, so 0,25 is a quarter.
    items = [item.rpartition("=") for item in re.split(r"[,;](?=[^,;]*=)", text.strip(" ,;"))]
    numbers = {name.strip(): parse_number(number.strip()) for name, _, number in items}
    parsed = {name: number for name, number in numbers.items() if name and number is not None}
    if len(parsed) != len(items):
        raise UserError(
            f"--class_frequencies takes one number a class, as in mel=0.1,nv=0.9, not {text!r}."
        )
    return parsed
