"""Encoded images to upright, square, 8-bit RGB pixels."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile as PillowFile

from hrl_jax.data.catalog import ImageFile
from hrl_jax.errors import UserError, suggest

Pixels = UInt8[np.ndarray, "size size 3"]
View = tuple[int, str]  # A size, and a `method`: how to resize, and whether hair goes.

VERSION = 1  # Part of every cache key: raise it when any decoded pixel would change.
RESIZES = ("squash", "crop", "pad")
MAX_PIXELS = 150_000_000
MAX_SIZE = 4096

# Named, because some of Pillow's other formats hand the file to an outside program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_FILES_A_TASK = 4
_HAIRLESS = "+hairless"

# MAX_PIXELS takes the place of this warning, which starts below a phone's 108 megapixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(UserError):
    """One file that cannot be decoded, and why."""


def method(resize: str, remove_hair: bool) -> str:
    """The second half of a view."""
    return resize + _HAIRLESS * remove_hair


def parse_method(method: str) -> tuple[str, bool]:
    return method.removesuffix(_HAIRLESS), method.endswith(_HAIRLESS)


def check_view(size: int, resize: str) -> None:
    if parse_method(resize)[0] not in RESIZES:
        raise UserError(f"there is no resize {resize!r}. {suggest(resize, RESIZES)}")
    if not 1 <= size <= MAX_SIZE:
        raise UserError(f"the image size must lie between 1 and {MAX_SIZE}, not {size}.")


def decode(data: bytes, size: int, resize: str = "squash") -> Pixels:
    return decode_views(data, [(size, resize)])[0]


def decode_views(
    data: bytes, views: Sequence[View], header: PillowFile | None = None
) -> list[Pixels]:
    """Several sizes of one image, each the same as if it had been asked for alone.

    `header` is the file if it is already `opened`: parsing that is most of a small image's time.
    """
    for view in views:
        check_view(*view)
    decoded: dict[int, Image.Image] = {}
    with opened(data, header) as first:
        shrinks = [_shrink(first, size) for size, _ in views]
    for shrink in dict.fromkeys(shrinks):
        with opened(data, None if decoded else first) as image:
            # libjpeg shrinks as it decodes. Other formats decline, and are averaged after.
            drafted = image.draft(None, (image.width // shrink, image.height // shrink))
            decoded[shrink] = _upright_rgb(image, 1 if drafted else shrink)
    return [_view(decoded[shrink], *view) for shrink, view in zip(shrinks, views, strict=True)]


def to_pixels(image: Image.Image, size: int, resize: str = "squash") -> Pixels:
    """The same for an image in memory, which is left as it is."""
    check_view(size, resize)
    return _view(_upright_rgb(image, _shrink(image, size)), size, resize)


def as_jpeg_or_png(data: bytes) -> bytes:
    """A JPEG as it is, and anything else as an RGB PNG that decodes to the same pixels."""
    with opened(data) as image:
        if image.format in ("JPEG", "MPO") or (image.format, image.mode) == ("PNG", "RGB"):
            return data
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(_upright_rgb(image, 1))).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def map_files[Result](
    work: Callable[[bytes], Result], files: Iterable[ImageFile]
) -> Iterator[Result | UnreadableImage]:
    """`work` on each file's bytes, in order, on every core, a bounded number of files ahead.

    Pillow releases the GIL, so threads suffice. Unlike processes, they are safe once JAX has
    started, and in a script with no main guard.
    """

    def attempt(file: ImageFile) -> Result | UnreadableImage:
        try:
            return work(file.read_bytes())
        except UnreadableImage as error:
            return UnreadableImage(f"{file}: {error}")
        except OSError as error:
            return UnreadableImage(f"{file}: {error.strerror or error}")

    threads = min(usable_cores(), 16)
    pending: deque[Future[list[Result | UnreadableImage]]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        for batch in batched(files, _FILES_A_TASK):
            pending.append(pool.submit(list, map(attempt, batch)))
            if len(pending) > 4 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def opened(data: bytes, header: PillowFile | None = None) -> Iterator[PillowFile]:
    """The image with only its header read. Whatever fails in the block is the file's fault."""
    too_large = f"more than {MAX_PIXELS // 10**6} megapixels"
    try:
        image = header or Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImage(too_large)
        # One read of the whole file means one release of the GIL, not one every 64 kB.
        image.decodermaxblock = len(data)
        yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except Image.UnidentifiedImageError:
        reason = f"not an image in a known format ({', '.join(_FORMATS)})" if data else "empty"
        raise UnreadableImage(reason) from None
    except Exception as error:  # Pillow's readers raise a dozen types on damaged files.
        raise UnreadableImage(f"damaged ({error})") from None


def read_exif(image: Image.Image) -> dict[int, Any]:
    """Empty where the tags are damaged, since the picture itself may be fine."""
    if image.format == "JPEG" and not image.info.keys() & {"exif", "xmp"}:
        return {}
    try:
        exif = image.getexif()
        return {**exif.get_ifd(ExifTags.IFD.Exif), **exif}
    except Exception:
        return {}


def _shrink(image: Image.Image, size: int) -> int:
    """The side of the blocks that are averaged before the resize.

    The floors make all usual sizes agree on one answer, so that they share one decoding.
    """
    side = min(image.size)
    needed = max(size, 448 if side >= 896 else 224)
    return next((shrink for shrink in (8, 4, 2) if side // shrink >= needed), 1)


def _upright_rgb(image: Image.Image, shrink: int) -> Image.Image:
    image.load()  # First, because the TIFF reader turns the image itself and drops the tag.
    turn = _UPRIGHT.get(read_exif(image).get(ExifTags.Base.Orientation, 1))
    if image.mode == "F":
        raise UnreadableImage("floating-point pixels have no fixed range; save as 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values to white.
        deep = np.asarray(image).astype(np.int32).clip(0, 65535)
        is_8_bit = image.mode == "I" and deep.max() < 256  # Plain integers state no depth.
        image = Image.fromarray((deep if is_8_bit else (deep + 128) // 257).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
    return image.reduce(shrink) if shrink > 1 else image


def _view(image: Image.Image, size: int, method: str) -> Pixels:
    resize, is_hairless = parse_method(method)
    pixels = _square(image, size, resize)
    if not is_hairless:
        return pixels
    from hrl_jax.data.hair import remove_hair  # SciPy takes a moment to load.

    return remove_hair(pixels)


def _square(image: Image.Image, size: int, resize: str) -> Pixels:
    method = Image.Resampling.BICUBIC
    if resize == "crop":
        return np.asarray(ImageOps.fit(image, (size, size), method))
    if resize == "squash":
        return np.asarray(image.resize((size, size), method))
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    canvas = Image.new("RGB", (size, size))
    canvas.paste(image.resize((width, height), method), ((size - width) // 2, (size - height) // 2))
    return np.asarray(canvas)
