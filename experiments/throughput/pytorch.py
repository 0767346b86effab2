"""PyTorch's side, tuned: channels_last, bfloat16, a fused optimizer, and torch.compile."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torch.fx.experimental.optimization import fuse
from torch.nn import functional
from torchvision.transforms import v2

from experiments import torch_parts
from experiments.throughput import work
from experiments.throughput.work import AUGMENTATION, CLASSES, Job, Line, timed
from experiments.torch_parts import augment, colour_matrices, device

_CORES = len(os.sched_getaffinity(0))


def _wait() -> None:
    if device() == "cuda":
        torch.cuda.synchronize()


def _model(job: Job, classes: int) -> Any:
    torch_parts.prepare()
    if job.model == "alexnet":
        model = torchvision.models.alexnet(num_classes=classes)
    elif job.model == "googlenet":
        model = torchvision.models.googlenet(
            num_classes=classes, aux_logits=False, init_weights=False
        )
    else:
        size = {"img_size": job.size} if job.model.startswith("vit") else {}
        model = timm.create_model(job.model, num_classes=classes, **size)
    return model.to(device(), memory_format=torch.channels_last)


def _dtype(job: Job) -> Any:
    fast = job.setting != "float32" and torch_parts.has_bfloat16()
    return torch.bfloat16 if fast else torch.float32


def _compiled(job: Job, function: Any, **options: Any) -> Any:
    if job.setting != "compiled":
        return function
    return torch.compile(function, options={"triton.cudagraphs": device() == "cuda", **options})


def _normalise(x: Any) -> Any:
    """Channels-last images from 0 to 255. One mean and deviation cost as much as three."""
    return ((x.float() - 115) / 58).permute(0, 3, 1, 2)


class _Files:
    def __init__(self, job: Job, folder: Path) -> None:
        self.files, self.labels = work.jpegs(folder, job.images), work.labels(job)
        limits = AUGMENTATION
        area, aspect = limits["smallest_area"], limits["aspect"]
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(job.size, (area, 1), (1 / aspect, aspect)),
                v2.RandomRotation(limits["rotation"], v2.InterpolationMode.BILINEAR),
                v2.RandomHorizontalFlip(),
                v2.RandomVerticalFlip(),
                v2.ColorJitter(
                    *(limits[k] for k in ("brightness", "contrast", "saturation", "hue"))
                ),
            ]
        )
        self.size = job.size

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        with Image.open(self.files[index]) as image:
            image.draft("RGB", (self.size, self.size))
            return np.array(self.transform(image.convert("RGB"))), self.labels[index]


def _loader_batches(job: Job, folder: Path) -> Iterator[list[Any]]:
    files = _Files(job, folder)
    loader = torch.utils.data.DataLoader(
        files,
        job.batch,
        # One endless epoch: the workers never stop and start.
        sampler=torch.utils.data.RandomSampler(files, num_samples=2**40),
        num_workers=_CORES,
        pin_memory=device() == "cuda",
        multiprocessing_context="fork",
    )
    return ([part.to(device(), non_blocking=True) for part in batch] for batch in loader)


def _device_batches(job: Job) -> dict[str, Iterator[list[Any]]]:
    pixels, labels = (torch.as_tensor(f(job)).to(device()) for f in (work.pixels, work.labels))
    colours = colour_matrices()
    for constant in (pixels, labels, *colours):
        torch._dynamo.mark_static_address(constant)  # Or each replay of a CUDA graph copies it.

    def draw() -> list[Any]:
        rows = torch.randint(job.images, (job.batch,), device=pixels.device)
        return [augment(pixels[rows], *colours), labels[rows]]

    compiled = _compiled(job, draw)
    return {
        "bare": itertools.repeat([pixels[: job.batch].float(), labels[: job.batch]]),
        "device": (compiled() for _ in itertools.count()),
    }


def _repeated(step: Callable[[], object]) -> Line:
    def run(count: int) -> None:
        for _ in range(count):
            torch.compiler.cudagraph_mark_step_begin()
            step()
        _wait()

    return timed(run)


def training(job: Job, folder: Path) -> dict[str, Line]:
    model, dtype = _model(job, CLASSES), _dtype(job)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def loss(images: Any, labels: Any) -> Any:
        with torch.autocast(device(), torch.bfloat16, enabled=dtype == torch.bfloat16):
            return functional.cross_entropy(model(_normalise(images)), labels)

    compiled = _compiled(job, loss)

    def train_on(batches: Iterator[list[Any]]) -> Line:
        def step() -> None:
            optimizer.zero_grad()
            images, labels = next(batches)
            compiled(images.float(), labels).backward()
            optimizer.step()

        return _repeated(step)

    def from_files(count: int) -> float:
        """The workers deliver in rounds, so whole rounds are timed, after the first."""
        line = train_on(_loader_batches(job, folder))
        line(_CORES)
        return line(-(-count // _CORES) * _CORES)

    lines = {name: train_on(batches) for name, batches in _device_batches(job).items()}
    return lines | {"files": from_files}


def _frozen(job: Job, classes: int) -> Any:
    """From uint8 on the host to floats on the host, with BatchNorm folded into the kernels."""
    dtype = _dtype(job)
    model = fuse(_model(job, classes).eval()).to(dtype, memory_format=torch.channels_last)
    forward = _compiled(job, lambda x: model(_normalise(x).to(dtype)).float(), freezing=True)

    @torch.no_grad()
    def run(batch: Any) -> Any:
        return forward(batch.to(device(), non_blocking=True)).to("cpu", non_blocking=True)

    return run


def _on_host(job: Job) -> Any:
    pixels = torch.as_tensor(work.pixels(job))
    return pixels.pin_memory() if device() == "cuda" else pixels


def inference(job: Job, _: Path) -> dict[str, Line]:
    run, batch = _frozen(job, CLASSES), _on_host(job)[: job.batch]
    return {"bare": _repeated(lambda: run(batch))}


def _gabor(image: np.ndarray, kernels: list[np.ndarray]) -> np.ndarray:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    magnitudes = [np.abs(cv2.filter2D(grey, -1, kernel)) for kernel in kernels]
    mean, square = (
        np.ravel([cv2.resize(x, (4, 4), interpolation=cv2.INTER_AREA) for x in maps])
        for maps in (magnitudes, [m * m for m in magnitudes])
    )
    return np.concatenate([mean, np.sqrt(np.maximum(square - mean**2, 0))])


def _confusing(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """2,000 sigmoid units, with λ chosen among ten by leave-one-out error."""
    x = (x - x.mean(0)) / (x.std(0) + 1e-6)
    projection = np.random.default_rng(0).random((x.shape[1], 2000), np.float32) * 2 - 1
    h = np.tanh(x @ projection * math.sqrt(3 / x.shape[1]) / 2) / 2
    targets = np.eye(CLASSES, dtype=np.float32)[labels]
    values, vectors = np.linalg.eigh(h.T @ h)
    z = h @ vectors
    moment, squares, fits = z.T @ targets, z * z, []
    for ridge in np.logspace(-2.5, 2, 10, dtype=np.float32) * values.mean():
        shrink = 1 / (values + ridge)
        errors = np.square(targets - z @ (moment * shrink[:, None])).sum(1)
        fits.append((np.sum(errors / (1 - squares @ shrink) ** 2), errors))
    return np.argsort(-min(fits, key=lambda fit: fit[0])[1])[: len(x) // 10]


def spil(job: Job, _: Path) -> dict[str, Line]:
    pixels, run = _on_host(job), _frozen(job, classes=0)
    kernels = [
        cv2.getGaborKernel((7, 7), 1, k * np.pi / 8, np.pi / 2, 0.5, 0, cv2.CV_32F)
        for k in range(8)
    ]

    # A GPU takes large batches whatever the training batch is.
    batches = pixels.split(256 if device() == "cuda" else job.batch)
    cv2.setNumThreads(1)  # The pool below already has a thread a core.

    def confusing() -> np.ndarray:
        features = [run(batch) for batch in batches]
        with ThreadPoolExecutor(_CORES) as pool:
            texture = list(pool.map(lambda image: _gabor(image, kernels), pixels.numpy()))
        _wait()
        return _confusing(np.hstack([torch.cat(features).numpy(), texture]), work.labels(job))

    return {"bare": _repeated(confusing)}


def rest() -> None:
    """Leaves the GPU's memory to the other processes."""
    torch.cuda.empty_cache()


def peak_device_bytes() -> int:
    return torch.cuda.max_memory_allocated() if device() == "cuda" else 0


hardware = torch_parts.hardware
