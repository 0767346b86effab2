"""The flags shared by every command that reads a source."""

from dataclasses import fields

from absl import flags

from hrl_jax.data.options import ReadOptions


def define_source_flags(values: flags.FlagValues, *, test_data: bool = True) -> None:
    """Defines `--data`, `--test_data` (both lists) and one flag for each of the `ReadOptions`."""
    # absl adds its own sentence to these two. The line break keeps it out of `--help`.
    flags.DEFINE_multi_string(
        "data",
        [],
        "A folder, a label table, a zip, tfds:NAME, or one of synthetic, ham10000, isic2017, "
        "isic2018, isic2019 and isic2020. Repeat it to combine sources.\n",
        flag_values=values,
    )
    if test_data:
        flags.DEFINE_multi_string(
            "test_data", [], "A separate source to be the test set.\n", flag_values=values
        )
    for option in fields(ReadOptions):
        flags.DEFINE_string(option.name, "", option.metadata["help"], flag_values=values)


def read_options(values: flags.FlagValues) -> ReadOptions:
    return ReadOptions(
        **{option.name: getattr(values, option.name) for option in fields(ReadOptions)}
    )
