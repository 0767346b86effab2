"""Writes a data set in TFDS's ArrayRecord format, with its leak-proof groups and splits.

Example:
  hrl prepare --data=path/to/ham10000 --out=prepared
  hrl train --data=prepared --workdir=runs/first
"""

from dataclasses import asdict

from absl import flags

from hrl_jax.cli.source_flags import define_source_flags, read_options
from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    define_source_flags(values)
    flags.DEFINE_string("out", "", "The TFDS data folder to write into.", flag_values=values)
    flags.DEFINE_string(
        "name", "", "The data set's name in TFDS. By default, the source's.", flag_values=values
    )
    flags.DEFINE_integer("split_seed", 0, "The seed of the split.", flag_values=values)
    flags.DEFINE_string(
        "split_fractions",
        "0.7,0.15,0.15",
        "The shares of training, validation and test. By default 0.7,0.15,0.15.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "leaks",
        "drop",
        "drop (the default) leaves out training images that leak; keep writes them too.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    if not values.data or not values.out:
        raise UserError("give --data and --out, as in: hrl prepare --data=FOLDER --out=prepared")
    try:
        fractions = [float(share) for share in values.split_fractions.strip("()[] ").split(",")]
    except ValueError:
        raise UserError("--split_fractions takes three numbers, such as 0.7,0.15,0.15.") from None
    from hrl_jax.pipeline.prepare import prepare

    folder = prepare(
        values.data,
        values.out,
        name=values.name,
        test_data=values.test_data,
        split_seed=values.split_seed,
        split_fractions=fractions,
        leaks=values.leaks,
        **asdict(read_options(values)),
    )
    opened = f"tfds.data_source({folder.parent.name!r}, data_dir={str(folder.parents[1])!r})"
    print(f"Wrote {folder}\nGive that folder as --data, or open it with {opened}")
