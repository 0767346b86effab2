import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from hrl_jax.data import decoding
from hrl_jax.data.store import open_store, open_stores
from hrl_jax.errors import UserError
from tests.data.builders import encode, make, picture


@pytest.fixture
def files(tmp_path, fresh_cache):
    make(tmp_path / "a", tables={f"{n}.bmp": encode(picture(n), "BMP") for n in range(6)})
    return sorted((tmp_path / "a").iterdir())


@pytest.fixture
def decodings(monkeypatch):
    calls, original = [], decoding._upright_rgb
    monkeypatch.setattr(decoding, "_upright_rgb", lambda *a: calls.append(1) or original(*a))
    return calls


def test_rows_are_the_decoded_files_and_cannot_be_written(files):
    store = open_store(files[::-1], 12, "pad")
    assert np.array_equal(
        store.pixels, [decoding.decode(f.read_bytes(), 12, "pad") for f in files[::-1]]
    )
    assert isinstance(store.pixels, np.memmap)
    assert not store.pixels.flags.writeable


def test_a_warm_start_reads_no_image(files, monkeypatch):
    cold = open_store(files, 12)
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"read {path}"))
    assert open_store(files, 12).key == cold.key


def test_a_file_replaced_with_the_same_size_and_time_is_noticed(files, decodings):
    before, status = open_store(files, 12), files[2].stat()
    files[2].write_bytes(encode(picture(99), "BMP"))
    os.utime(files[2], ns=(status.st_atime_ns, status.st_mtime_ns))
    after = open_store(files, 12)
    assert len(decodings) == 6 + 1
    assert after.key != before.key
    assert (after.pixels != before.pixels).any(axis=(1, 2, 3)).tolist() == [0, 0, 1, 0, 0, 0]


def test_the_key_follows_contents_size_and_resize_but_not_place(files, tmp_path):
    copies = sorted(shutil.copytree(tmp_path / "a", tmp_path / "b").iterdir())
    key = open_store(files, 12).key
    assert open_store(copies, 12).key == key
    others = [open_store(files, 13), open_store(files, 12, "crop"), open_store(files[::-1], 12)]
    assert len({key, *(store.key for store in others)}) == 4


def test_a_large_jpeg_is_decoded_once_for_all_usual_sizes(tmp_path, fresh_cache, monkeypatch):
    data = encode(picture(0, 2400, 1800), "JPEG")
    views = [(64, "squash"), (224, "crop"), (384, "squash")]
    expected = [decoding.decode(data, *view) for view in views]
    reads, reader = [], JpegImagePlugin.JpegImageFile
    original = reader.load_read
    monkeypatch.setattr(reader, "load_read", lambda *a: reads.append(1) or original(*a))
    stores = open_stores([make(tmp_path, tables={"a.jpg": data}) / "a.jpg"], views)
    assert len(reads) == 1
    assert all(np.array_equal(s.pixels[0], e) for s, e in zip(stores, expected, strict=True))


def test_every_unreadable_file_is_named_and_the_rest_is_not_decoded_again(files, decodings):
    files[0].write_bytes(b"")
    files[1].write_text("not a picture")
    files[2].write_bytes(encode(picture(), "JPEG")[:-60])
    files[3].unlink()
    with pytest.raises(UserError, match="4 of 6") as error:
        open_store(files, 12)
    assert [str(file) in str(error.value) for file in files] == [1, 1, 1, 1, 0, 0]
    decodings.clear()
    assert len(open_store(files[4:], 12)) == 2
    assert not decodings


def test_camera_time_and_upright_frame_come_from_exif(tmp_path, files):
    exif = Image.Exif()
    exif.update({0x010F: "Canon", 0x0110: "EOS 5", 0x0112: 6})
    exif.get_ifd(0x8769)[0x9003] = "2019:04:01 10:11:12"
    make(tmp_path, tables={"a.jpg": encode(picture(), "JPEG", exif=exif)})
    store = open_store([tmp_path / "a.jpg", files[0]], 8)
    assert store.camera.tolist() == ["Canon EOS 5", ""]
    assert store.captured.tolist() == ["2019:04:01 10:11:12", ""]
    assert store.frames.tolist() == [[32, 48], [48, 32]]


def test_a_cut_off_cache_file_is_rebuilt(files, fresh_cache):
    expected = np.array(open_store(files, 12).pixels)
    os.truncate(next(fresh_cache.rglob("*.rgb")), 100)
    assert np.array_equal(open_store(files, 12).pixels, expected)


def test_simultaneous_runs_do_not_disturb_each_other(files):
    lists = [files * 20, files[::-1] * 20, files * 20, files[1:] * 20]
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda chosen: open_store(chosen, 12), lists))
    expected = {file: decoding.decode(file.read_bytes(), 12) for file in files}
    for chosen, store in zip(lists, stores, strict=True):
        assert np.array_equal(store.pixels, [expected[file] for file in chosen])
