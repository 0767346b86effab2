"""The kinds of classifier that a model is made of. Each is a pure function of its arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.branches import SharedTrunk, of_branch, trunk_under
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Features
from hrl_jax.models.network import Pixels, Weights, frozen_features, head_logits, pool_stages
from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.spil.joining import join
from hrl_jax.spil.ridge import RidgeNetwork


class Output(NamedTuple):
    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch n"]


@dataclass(frozen=True)
class FineTuned:
    """A backbone with a linear head."""

    backbone: str
    image_size: int
    resize: str

    def stages(
        self, weights: Weights, pixels: Pixels, precision: str = "float32"
    ) -> tuple[Images, ...]:
        dtype = devices.compute_dtype(precision)
        return frozen_features(self.backbone, weights, pixels, dtype).stages

    def finish(self, weights: Weights, pixels: Pixels, stages: tuple[Images, ...]) -> Output:
        """From the stages on, so that Grad-CAM can take the gradient of this part alone."""
        pooled = pool_stages(self.backbone, weights, stages)
        return Output(head_logits(weights, pooled), pooled)

    def __call__(self, weights: Weights, pixels: Pixels, precision: str = "float32") -> Output:
        return self.finish(weights, pixels, self.stages(weights, pixels, precision))


@dataclass(frozen=True)
class ClosedForm(FineTuned):
    """A frozen backbone and a Gabor bank under S-PIL, whose scores stand for logits."""

    pooled_stages: int
    gabor: GaborBank | None

    def finish(self, weights: Weights, pixels: Pixels, stages: tuple[Images, ...]) -> Output:
        features = Features(stages, pool_stages(self.backbone, weights, stages))
        x = Descriptor(self.backbone, self.pooled_stages, self.gabor).join(features, pixels)
        network = RidgeNetwork(*(weights[f"spil/{name}"] for name in RidgeNetwork._fields))
        return Output(network(x), x)


@dataclass(frozen=True)
class Joined(FineTuned):
    """A backbone whose head also sees a frozen network's and a Gabor bank's descriptors."""

    extractor: str
    pooled_stages: int
    gabor: GaborBank | None

    def finish(self, weights: Weights, pixels: Pixels, stages: tuple[Images, ...]) -> Output:
        descriptor = Descriptor(self.extractor, self.pooled_stages, self.gabor)
        pooled = pool_stages(self.backbone, weights, stages)
        x = join(pooled, descriptor, weights, pixels, stages[-1].dtype)
        return Output(head_logits(weights, x), x)


@dataclass(frozen=True)
class Branched(FineTuned):
    """Several fine-tunings of one backbone, which run its frozen layers once between them.

    Their logits and embeddings stand side by side.
    """

    branches: int

    @property
    def branch(self) -> FineTuned:
        return FineTuned(self.backbone, self.image_size, self.resize)

    def weights_of(self, index: int, weights: Weights) -> Weights:
        own = of_branch(index, weights)
        return trunk_under(own, weights) | own

    def __call__(self, weights: Weights, pixels: Pixels, precision: str = "float32") -> Output:
        trunk, outputs = SharedTrunk(), []
        for index in range(self.branches):
            with trunk.branch(of_branch(index, weights)):
                outputs.append(self.branch(self.weights_of(index, weights), pixels, precision))
        return Output(*(jnp.hstack(parts) for parts in zip(*outputs, strict=True)))


def with_ridge_network(weights: Weights, network: RidgeNetwork) -> Weights:
    """A `ClosedForm`'s arrays."""
    return weights | {f"spil/{name}": array for name, array in network._asdict().items()}


def rebuild(kind: str, settings: dict[str, Any]) -> FineTuned:
    """The member that `dataclasses.asdict` and JSON turned into `settings`."""
    if gabor := settings.get("gabor"):
        bank = GaborBank(**gabor | {"wavelengths": tuple(gabor["wavelengths"])})
        settings = settings | {"gabor": bank}
    kinds = FineTuned, ClosedForm, Joined, Branched
    return {own.__name__: own for own in kinds}[kind](**settings)
