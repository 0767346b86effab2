"""Writes a model for use without this package: StableHLO, safetensors for timm, and a model card.

Example: hrl export --model=runs/first --out=shipped
"""

from absl import flags

from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", "", "A run's folder, or its model/ folder.", flag_values=values)
    flags.DEFINE_string("out", "", "A new folder to write into.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    if not values.model or not values.out:
        raise UserError("give both --model=RUN and --out=FOLDER.")
    from hrl_jax.console import say
    from hrl_jax.pipeline.export import export

    files = export(values.model, values.out)
    print(*files, sep="\n")
    if not any(file.suffix == ".safetensors" for file in files):
        say("timm has no form of this model, so only StableHLO was written.")
    say("README.md is the model card, and shows how to run the model.")
