"""Plain fine-tuning with timm. It shares only the split, the starting weights and the scorer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import torch
from torch.nn import functional

from experiments import torch_parts
from experiments.convergence.protocol import Arm, Epoch, Study
from hrl_jax.data.catalog import Catalog
from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.weights import load_weights, random_head, to_timm

_BATCH = 32


class Network:
    """The HRL paper's optimizer: SGD at 0.001 with momentum 0.9."""

    def __init__(self, study: Study, classes: int, seed: int) -> None:
        self.device, self.bfloat16 = torch_parts.prepare(), study.precision == "bfloat16"
        backbone = find_backbone(study.model)
        model = timm.create_model(study.model, num_classes=classes)
        head = {
            path.replace("head", backbone.classifier): weight
            for path, weight in random_head(study.model, classes, seed).items()
        }
        start = to_timm(load_weights(study.model, study.weights, seed) | head)
        state = {name: torch.tensor(weight) for name, weight in start.items()}
        model.load_state_dict(state)
        self.model = model.to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
        self.mean, self.deviation = (
            255 * torch.tensor(values, device=self.device)
            for values in (backbone.mean, backbone.deviation)
        )

    def _logits(self, images: Any) -> Any:
        x = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            return self.model(x).float()

    def step(self, images: Any, labels: Any) -> Any:
        self.model.train()
        self.optimizer.zero_grad()
        loss = functional.cross_entropy(self._logits(images), labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def predict(self, images: Any) -> np.ndarray:
        self.model.eval()
        return torch.cat([self._logits(batch) for batch in images.split(_BATCH)]).cpu().numpy()


def epochs(study: Study, _: Arm, seed: int, catalog: Catalog) -> Iterator[Epoch]:
    network = Network(study, len(catalog.classes), seed)
    images, labels, training = (
        torch.as_tensor(values).to(network.device)
        for values in (
            torch_parts.decode(catalog.files, study.size),
            catalog.labels.astype(int),
            np.flatnonzero(catalog.splits == "train"),
        )
    )
    colours = torch_parts.colour_matrices()
    torch.manual_seed(seed)
    for _epoch in range(study.epochs):
        for rows in training[torch.randperm(len(training), device=network.device)].split(_BATCH):
            loss = network.step(torch_parts.augment(images[rows], *colours), labels[rows])
        loss.item()  # Waits for the device.
        yield Epoch(len(training), lambda rows: network.predict(images[rows]))


def hardware() -> str:
    return torch_parts.hardware()
