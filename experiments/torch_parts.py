"""What the PyTorch sides of the experiments share: the device, and augmentation on it."""

import io
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from experiments.throughput import plan
from experiments.throughput.work import AUGMENTATION
from hrl_jax.allocator import reuse_freed_memory
from hrl_jax.data.catalog import ImageFile

_YIQ = np.float32([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def hardware() -> str:
    return torch.cuda.get_device_name() if device() == "cuda" else "cpu"


def has_bfloat16() -> bool:
    return device() == "cuda" or plan.has_bfloat16()


def prepare() -> str:
    torch.backends.cudnn.benchmark = True
    if device() == "cpu":
        reuse_freed_memory()  # It helps PyTorch too.
    return device()


def decode(files: Iterable[ImageFile], size: int) -> np.ndarray:
    def one(file: ImageFile) -> np.ndarray:
        with Image.open(io.BytesIO(file.read_bytes())) as image:
            image.draft("RGB", (size, size))
            upright = ImageOps.exif_transpose(image).convert("RGB")
            return np.asarray(upright.resize((size, size), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(one, files)))


def colour_matrices() -> list[Any]:
    """The second and third arguments of `augment`."""
    return [torch.as_tensor(matrix).to(device()) for matrix in (_YIQ, np.linalg.inv(_YIQ))]


def _turn(angle: Any) -> Any:
    return torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)


def augment(images: Any, yiq: Any, rgb: Any, limits: Mapping[str, Any] = AUGMENTATION) -> Any:
    """Crop, rotation and flips in one resampling, then one colour matrix an image."""
    draws = torch.rand(11, len(images), device=images.device) * 2 - 1
    side = (1 - (1 - limits["smallest_area"]) * (draws[0] + 1) / 2).sqrt()
    stretch = (draws[1] * math.log(limits["aspect"]) / 2).exp()
    extent = torch.stack([side * stretch, side / stretch], 1).clamp(max=1)
    linear = _turn(draws[2] * math.radians(limits["rotation"]))
    linear = linear * (extent * draws[3:5].T.sign())[:, None]
    affine = torch.cat([linear, ((1 - extent) * draws[5:7].T)[..., None]], 2)
    x = images.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(affine, x.shape, align_corners=False)
    x = functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
    x = x.permute(0, 2, 3, 1).flatten(1, 2)
    brightness, contrast, saturation = (
        (1 + draw * limits[name])[:, None, None]
        for draw, name in zip(draws[7:10], ("brightness", "contrast", "saturation"), strict=True)
    )
    chroma = saturation * _turn(draws[10] * limits["hue"] * 2 * math.pi)
    matrix = rgb[:, :1] @ yiq[:1] + rgb[:, 1:] @ chroma @ yiq[1:]
    grey = x.mean(1, keepdim=True) @ yiq[:1].T
    x = x @ (brightness * contrast * matrix).mT + brightness * (1 - contrast) * grey
    return x.clamp(0, 255).view(images.shape)
