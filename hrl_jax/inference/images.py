"""Images as users hand them over, to the batches of pixels that a model's members take."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from hrl_jax.data.catalog import ImageFile
from hrl_jax.data.decoding import UnreadableImage, View, decode_views, map_files, to_pixels
from hrl_jax.errors import UserError

Picture = str | os.PathLike[str] | ImageFile | Image.Image | np.ndarray
Pictures = Sequence[Picture] | np.ndarray
Batch = dict[View, UInt8[np.ndarray, "batch size size 3"]]


def decode_each(images: Pictures, views: Sequence[View]) -> Iterator[list | UnreadableImage]:
    """Each image's pixels in each view, in order. Files are read ahead, on every core."""
    files = (
        Path(image).expanduser() if isinstance(image, str | os.PathLike) else image
        for image in images
        if _is_file(image)
    )
    decoded = map_files(lambda data: decode_views(data, views), files)  # type: ignore[arg-type]
    for image in images:
        if _is_file(image):
            yield next(decoded)
        else:
            picture = _in_memory(image)
            yield [to_pixels(picture, *view) for view in views]


def stacked(rows: Sequence[list], views: Sequence[View]) -> Batch:
    return dict(zip(views, map(np.stack, zip(*rows, strict=True)), strict=True))


def _is_file(image: Picture) -> bool:
    return isinstance(image, str | os.PathLike) or hasattr(image, "read_bytes")


def _in_memory(image: Picture) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    array = np.asarray(image)
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    # Floats may run to 1 or to 255, or be normalised already; a guess would be silently wrong.
    if array.dtype != np.uint8 or not is_picture or not array.size:
        raise UserError(
            "an image array must be uint8, from 0 to 255, with the shape (height, width, 3) in "
            f"RGB order, not {array.dtype} with the shape {array.shape}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
