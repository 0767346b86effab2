"""Picks the command, parses its flags, and turns bad input into one line and an exit code."""

import errno
import importlib
import io
import sys
from collections.abc import Sequence

from absl import flags

import hrl_jax
from hrl_jax.errors import UserError, suggest

# Each names a module beside this one, with a docstring, `define_flags` and `run`.
COMMANDS = {
    "train": "Train a classifier and score it",
    "predict": "Label new images with a trained model",
    "evaluate": "Score a predictions file against labels",
    "audit": "Find duplicates, leaks and suspect labels in a data set",
    "compare": "Tell whether runs differ by more than noise",
    "export": "Write a model for use without this package",
    "prepare": "Write a data set in TFDS's format",
    "cache": "Show or clear the cache",
}
_HELP_FLAGS = {"--help", "-h", "--helpfull", "--helpshort"}
_DISK_FULL = (
    "the disk is full. Free some space where the output goes or where the cache is, which "
    "`hrl cache` shows, and run the same command again."
)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A result is worth more than its dashes.
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:
        sys.exit(1)
    except (UserError, flags.Error, OSError) as error:
        sys.exit(f"error: {_explain(error)}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return _DISK_FULL
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and error.filename:
        return (
            f"{error.filename}: {error.strerror}. You must be allowed to read the data, and to "
            "write to --workdir, --out and the cache, which HRL_CACHE moves."
        )
    return str(error)


def _dispatch(arguments: list[str]) -> None:
    if not arguments or arguments[0] in _HELP_FLAGS:
        print(_overview())
        return
    name, *rest = arguments
    if name == "--version":
        print(hrl_jax.__version__)
        return
    if name not in COMMANDS:
        raise UserError(f"there is no command {name!r}. {suggest(name, COMMANDS)}")
    command = importlib.import_module(f"hrl_jax.cli.{name}")
    values = flags.FlagValues()
    command.define_flags(values)
    if _HELP_FLAGS.intersection(rest):
        print(f"{command.__doc__}\nFlags:\n{_describe(values)}")
        return
    _, *unparsed = values(["hrl", *rest], known_only=True)
    # A command may turn what absl does not know into flags: run folders, `--config.KEY=VALUE`.
    if hasattr(command, "claim_arguments"):
        unparsed = command.claim_arguments(values, unparsed)
    if unparsed:
        raise UserError(_unexpected(name, unparsed[0], values))
    command.run(values)


def _unexpected(command: str, argument: str, values: flags.FlagValues) -> str:
    hint = suggest(argument.partition("=")[0], (f"--{flag}" for flag in values))
    return f"`hrl {command}` does not take {argument!r}. {hint}"


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        f"{hrl_jax.__doc__}\n\nUsage: hrl COMMAND [FLAGS]\n\n{commands}\n\n"
        "Example: hrl train --data=path/to/images --workdir=runs/first\n"
        "`hrl COMMAND --help` shows a command's flags."
    )


def _describe(values: flags.FlagValues) -> str:
    return "\n".join(
        f"  --{name}\n{flags.text_wrap(values[name].help.splitlines()[0], 96, ' ' * 6)}"
        for name in values
    )
