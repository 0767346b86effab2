import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from hrl_jax.data.decoding import UnreadableImage, decode, decode_views, map_files, to_pixels
from hrl_jax.errors import UserError
from tests.data.builders import encode, make, picture


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_read_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(picture(), kind, exif=exif, **({"quality": 98} if kind != "TIFF" else {}))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(picture(), exif=exif))))
    assert distance(decode(data, 24, "pad"), decode(encode(upright), 24, "pad")) < 4


def test_damaged_exif_does_not_cost_the_picture():
    data = encode(picture(), "JPEG", exif=b"Exif\0\0nonsense here")
    assert np.array_equal(decode(data, 16), decode(encode(picture(), "JPEG"), 16))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("LA", "PNG"),
        ("1", "PNG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
        ("I", "TIFF"),
    ],
)
def test_other_modes_give_their_rgb_twin(mode, kind):
    image = picture().convert(mode)
    assert np.array_equal(decode(encode(image, kind), 20), decode(encode(image.convert("RGB")), 20))


def test_cmyk_jpeg_is_not_inverted():
    data = encode(picture().convert("CMYK"), "JPEG", quality=98)
    assert distance(decode(data, 20), decode(encode(picture()), 20)) < 2


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_16_bit_grey_is_scaled_not_clipped(kind, order):
    grey = picture().convert("L")
    deep = Image.fromarray((np.asarray(grey, int) * 257).astype(order))
    assert np.array_equal(decode(encode(deep, kind), 20), decode(encode(grey), 20))


def test_squash_keeps_the_frame_crop_the_centre_and_pad_the_proportions():
    frame = np.full((40, 80, 3), 200, np.uint8)
    frame[:, :12] = 10
    data = encode(Image.fromarray(frame))
    assert decode(data, 20)[:, 0].max() == 10
    assert decode(data, 20, "crop").min() == 200
    assert decode(data, 20, "pad")[:, -1, 0].tolist() == [0] * 5 + [200] * 10 + [0] * 5


def test_fine_stripes_average_out():
    stripes = np.tile(np.array([0, 255], np.uint8), (301, 250))
    assert np.abs(decode(encode(Image.fromarray(stripes)), 64)[:, 2:-2] - 127.5).max() < 4


def test_a_shrunk_jpeg_is_close_to_a_full_decoding(real_data):
    for path in sorted((real_data / "samples").glob("*.jpg"))[:3]:
        with Image.open(path) as image:
            full = image.resize((224, 224), Image.Resampling.BICUBIC)
            assert distance(decode(path.read_bytes(), 224), full) < 1.2
            assert distance(decode(path.read_bytes(), 224), to_pixels(image, 224)) < 0.7


def test_views_asked_together_equal_views_asked_alone():
    data = encode(picture(1, 1400, 1000), "JPEG")
    views = [(600, "squash"), (64, "crop"), (224, "squash"), (384, "pad")]
    for pixels, view in zip(decode_views(data, views), views, strict=True):
        assert np.array_equal(pixels, decode(data, *view))


def test_an_image_in_memory_gives_the_pixels_of_its_file():
    image = picture(2, 700, 500)
    assert np.array_equal(to_pixels(image, 100), decode(encode(image, compress_level=0), 100))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(encode(picture()))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UnreadableImage, match="150 megapixels"):
        decode(bytes(data), 32)


def test_an_unknown_resize_suggests_the_nearest():
    with pytest.raises(UserError, match="Did you mean squash"):
        decode(encode(picture()), 8, "sqash")


def test_many_files_come_in_order_with_errors_in_place(tmp_path):
    files = {f"{n}.png": encode(picture(n)) for n in range(70)}
    files |= {"3.png": b"", "40.png": b"text", "69.png": files["69.png"][:300]}
    paths = [make(tmp_path, tables=files) / f"{n}.png" for n in range(71)]
    for n, result in enumerate(map_files(lambda data: decode(data, 16), paths)):
        if n in (3, 40, 69, 70):
            assert str(result).startswith(f"{paths[n]}: ")
        else:
            assert np.array_equal(result, picture(n).resize((16, 16), Image.Resampling.BICUBIC))


def test_only_a_bounded_number_of_files_is_read_ahead(tmp_path):
    paths = iter([make(tmp_path, "a.jpg") / "a.jpg"] * 5000)
    next(map_files(lambda data: decode(data, 8), paths))
    assert len(list(paths)) > 4500


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = make(tmp_path, "a.jpg") / "script.py"
    script.write_text(
        "from pathlib import Path\nfrom hrl_jax.data.decoding import decode, map_files\n"
        "files = [Path(__file__).with_name('a.jpg')] * 20\n"
        "print(len(list(map_files(lambda data: decode(data, 8), files))))"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "20\n"
