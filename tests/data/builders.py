"""Small pictures and sources, made on the spot."""

import io
import zipfile
import zlib

import numpy as np
from PIL import Image


def picture(seed=0, width=48, height=32):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def contents(files):
    """Each path's bytes. None stands for a picture that depends on the path, whatever its case."""
    for path, content in files.items():
        if content is None:
            content = encode(picture(zlib.crc32(path.lower().encode())), "JPEG")
        yield path, content.encode() if isinstance(content, str) else content


def make(root, images="", tables=None):
    """Writes a picture for each word of `images`, and each of `tables`."""
    for path, content in contents(dict.fromkeys(images.split()) | (tables or {})):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def zipped(images="", tables=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in contents(dict.fromkeys(images.split()) | (tables or {})):
            archive.writestr(path, content)
    return buffer.getvalue()


def labels_of(catalog):
    return {i: catalog.classes[n] for i, n in zip(catalog.ids, catalog.labels, strict=True)}


def splits_of(catalog):
    return dict(zip(catalog.ids, catalog.splits, strict=True))


def groups_of(catalog):
    """The groups of more than one image."""
    members = [catalog.ids[catalog.groups == group].tolist() for group in set(catalog.groups)]
    return sorted(ids for ids in members if len(ids) > 1)
