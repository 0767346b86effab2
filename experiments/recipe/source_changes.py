"""An image as another clinic's camera or software might have delivered it."""

import io
from dataclasses import dataclass

from PIL import Image, ImageFilter

from hrl_jax.data.catalog import ImageFile

CHANGES = ("re-encoded", "resized", "blurred", "sharpened")
_SIDE = 224  # Radii are in pixels of an image of this side.


@dataclass(frozen=True)
class Changed:
    file: ImageFile
    change: str

    def read_bytes(self) -> bytes:
        with Image.open(io.BytesIO(self.file.read_bytes())) as opened:
            image, buffer = opened.convert("RGB"), io.BytesIO()
        scale = min(image.size) / _SIDE
        match self.change:
            case "resized":
                image = image.resize((600, 450), Image.Resampling.BILINEAR)
            case "blurred":
                image = image.filter(ImageFilter.GaussianBlur(0.75 * scale))
            case "sharpened":
                image = image.filter(ImageFilter.UnsharpMask(scale, 50, 0))
        image.save(buffer, "JPEG", quality=70 if self.change == "re-encoded" else 95)
        return buffer.getvalue()
