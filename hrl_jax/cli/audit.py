"""Says whether a data set can be trusted, with no training.

Finds duplicates and other photographs of one lesion, leaks across a given split, duplicates whose
labels differ, probably wrong labels and blurry images. Writes report.html and the tables behind it.

Example: hrl audit --data=path/to/images --workdir=audits/first
"""

from dataclasses import asdict

from absl import flags

from hrl_jax.cli.source_flags import define_source_flags, read_options
from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", "", "The folder to write into.", flag_values=values)
    define_source_flags(values)
    flags.DEFINE_string(
        "weights",
        "",
        "The weights of the ResNet-18 that checks the labels: a timm tag or a file. By default "
        "ImageNet's, which are downloaded once.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from hrl_jax.pipeline.audit import audit, summarise

    if not values.workdir:
        raise UserError("name a folder for the results with --workdir=DIR.")
    summary = audit(
        values.data,
        values.workdir,
        test_data=values.test_data,
        weights=values.weights,
        **asdict(read_options(values)),
    )
    print(summarise(summary, values.workdir))
