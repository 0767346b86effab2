"""Data sets in the ArrayRecord format of TensorFlow Datasets, without TensorFlow."""

from pathlib import Path

from hrl_jax.data.entries import Part
from hrl_jax.data.options import ReadOptions
from hrl_jax.errors import UserError


def find_version(folder: Path) -> Path | None:
    return None


def read_named(name: str, options: ReadOptions) -> Part:
    raise UserError("TFDS sources cannot be read yet.")


def read_folder(folder: Path, options: ReadOptions) -> Part:
    raise UserError("TFDS sources cannot be read yet.")
