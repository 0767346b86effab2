"""Trains a classifier and scores it on images that it has not seen.

Usage: hrl train [--config=NAME|FILE] [--data=SOURCE] [--workdir=DIR] [--config.KEY=VALUE ...]

Example: hrl train --data=path/to/HAM10000 --workdir=runs/ham --config.train.epochs=4

With no flags it runs on a small synthetic set. The same command again resumes.
"""

from dataclasses import asdict

from absl import flags

from hrl_jax.cli.source_flags import define_source_flags, read_options
from hrl_jax.errors import UserError

_KEY_PREFIX = "--config."


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config",
        None,
        "A name such as default, closed_form, hrl, baseline, densenet_ensemble, wavelet, taxonomy "
        "or araguaia, a config file, or a run's config.json. --config.KEY=VALUE changes a key.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "workdir", None, "The run folder. By default runs/DATA-CONFIG.", flag_values=values
    )
    define_source_flags(values)
    flags.DEFINE_bool(
        "profile", False, "Write a trace of five steps to WORKDIR/profile.", flag_values=values
    )
    flags.DEFINE_string(
        "coordinator",
        "",
        "ADDRESS:PORT of the first of several hosts. Slurm jobs and TPU pods need no flags.",
        flag_values=values,
    )
    flags.DEFINE_integer("hosts", 0, "How many hosts take part.", flag_values=values)
    flags.DEFINE_integer("host_index", -1, "Which of them this is, from 0.", flag_values=values)


def claim_arguments(values: flags.FlagValues, unparsed: list[str]) -> list[str]:
    """Makes a flag of each `--config.KEY=VALUE`, `--config.KEY VALUE` and `--[no]config.KEY`."""
    rest, arguments = [], list(unparsed)
    while arguments:
        argument = arguments.pop(0)
        if argument.startswith("--noconfig."):
            argument = f"--{argument.removeprefix('--no')}=false"
        if not argument.startswith(_KEY_PREFIX):
            rest.append(argument)
            continue
        name, has_value, value = argument.removeprefix("--").partition("=")
        if not has_value:
            value = arguments.pop(0) if arguments and not arguments[0].startswith("--") else "true"
        if name not in values:
            flags.DEFINE_string(name, None, "A config key.", flag_values=values)
        values[name].value = value
    return rest


def run(values: flags.FlagValues) -> None:
    from hrl_jax import devices

    if not values.coordinator and (values.hosts or values.host_index >= 0):
        raise UserError("--hosts and --host_index need --coordinator=ADDRESS:PORT as well.")
    devices.join_hosts(values.coordinator, values.hosts, values.host_index)

    from hrl_jax.pipeline.train import train

    options = {f"data.{key}": value for key, value in asdict(read_options(values)).items() if value}
    keys = {n.removeprefix("config."): values[n].value for n in values if n.startswith("config.")}
    result = train(
        values.data,
        config=values.config,
        workdir=values.workdir,
        overrides=options | keys,
        test_data=values.test_data,
        profile=values.profile,
    )
    if devices.is_first_host():
        print(result)
