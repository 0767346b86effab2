"""An expert's PyTorch script: timm, AdamW, one cycle, class correction, bfloat16, channels_last."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import timm
import timm.optim
import torch
from torch.nn import functional

from experiments import torch_parts
from experiments.recipe.trial import Predict
from experiments.throughput.work import AUGMENTATION
from hrl_jax.data.catalog import Catalog, ImageFile

_BATCH = 32
_LIMITS = AUGMENTATION | {"smallest_area": 0.5}  # As in `default`.


def train(settings: Mapping[str, Any], seed: int, training: Catalog) -> Predict:
    """`settings` are model (timm's name and tag), size, epochs and rate."""
    torch.manual_seed(seed)
    device, size, classes = torch_parts.prepare(), settings["size"], len(training.classes)
    sized = {"img_size": size} if settings["model"].startswith("vit") else {}
    model = timm.create_model(settings["model"], pretrained=True, num_classes=classes, **sized)
    model.to(device, memory_format=torch.channels_last)
    mean, deviation = (
        255 * torch.tensor(model.pretrained_cfg[name], device=device) for name in ("mean", "std")
    )

    def logits(images: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=torch_parts.has_bfloat16()):
            return model(((images - mean) / deviation).permute(0, 3, 1, 2)).float()

    images = torch.as_tensor(torch_parts.decode(training.files, size)).to(device)
    labels = torch.as_tensor(training.labels.astype(int)).to(device)
    log_prior = (labels.bincount(minlength=classes) / len(labels)).log()
    groups = timm.optim.param_groups_weight_decay(model, 0.05)
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = len(labels) // _BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, settings["rate"], steps * settings["epochs"], pct_start=0.1, cycle_momentum=False
    )
    colours = torch_parts.colour_matrices()
    for _ in range(settings["epochs"]):
        for rows in torch.randperm(len(labels), device=device).split(_BATCH)[:steps]:
            batch = torch_parts.augment(images[rows], *colours, limits=_LIMITS)
            functional.cross_entropy(logits(batch) + log_prior, labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    model.eval()

    @torch.no_grad()
    def predict(files: Sequence[ImageFile]) -> np.ndarray:
        unseen = torch.as_tensor(torch_parts.decode(files, size)).to(device)
        return torch.cat([logits(batch) for batch in unseen.split(_BATCH)]).cpu().numpy()

    return predict


def hardware() -> str:
    return torch_parts.hardware()
