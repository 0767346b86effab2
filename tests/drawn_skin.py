"""Drawn lesions with a texture of their own, and the clutter that real ones share."""

import numpy as np
from PIL import ExifTags, Image, ImageDraw


def skin(seed, size=(240, 180), pigment=(120, 80, 60)):
    rng = np.random.default_rng(seed)

    def noise(cell):
        coarse = rng.standard_normal((size[1] // cell, size[0] // cell), np.float32)
        return np.asarray(Image.fromarray(coarse).resize(size, Image.BICUBIC))[..., None]

    y, x = np.indices(size[::-1])[..., None]
    radius = np.hypot(x - size[0] / 2, y - size[1] / 2) / (0.27 * size[1])
    inside = np.clip((1 - radius + 0.15 * noise(14)) * 5, 0, 1)
    colour = inside * pigment + (1 - inside) * (220, 175, 160)
    texture = 1 + (0.015 + 0.06 * inside) * (noise(9) + noise(4) + noise(2))
    return Image.fromarray((colour * texture).clip(0, 255).astype(np.uint8))


def cluttered(image):
    """The same rim, ruler, caption, hairs and specks of dust, in the same place on any image."""
    width, height = image.size
    lens = Image.new("L", image.size)
    ImageDraw.Draw(lens).ellipse((0.08 * width, -10, 0.92 * width, height + 10), fill=255)
    image = Image.composite(image, Image.new("RGB", image.size), lens)
    draw, rng = ImageDraw.Draw(image), np.random.default_rng(0)
    for tick in range(16):
        x = width * (0.25 + tick / 32)
        draw.line((x, 0.78 * height, x, (0.83 if tick % 5 else 0.87) * height), fill="black")
    draw.text((0.3 * width, 0.14 * height), "Clinic 2019 x10", fill="black")
    for line in rng.uniform(0.1, 0.9, (2, 3, 2)) * image.size:
        draw.line(line.ravel().tolist(), fill=(50, 35, 30))
    for speck in rng.uniform(0.2, 0.8, (10, 2)) * image.size:
        draw.circle(speck.tolist(), 1.5, fill=(90, 70, 60))
    return image


def save(image, path, camera="", time="", quality=90):
    exif = Image.Exif()
    if camera:
        exif[ExifTags.Base.Model] = camera
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=quality, exif=exif)
    return path


def batch(*images):
    return np.stack([np.asarray(image.resize((160, 160))) for image in images])
