"""The two kinds of classifier that a model is made of. Each is a pure function of its arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.kernels.windows import Images
from hrl_jax.models.layers import Features
from hrl_jax.models.network import Pixels, Weights, frozen_features, head_logits, pool_stages
from hrl_jax.spil.descriptors import Descriptor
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


def with_ridge_network(weights: Weights, network: RidgeNetwork) -> Weights:
    """A `ClosedForm`'s arrays."""
    return weights | {f"spil/{name}": array for name, array in network._asdict().items()}


def rebuild(kind: str, settings: dict[str, Any]) -> FineTuned:
    """The member that `dataclasses.asdict` and JSON turned into `settings`."""
    if gabor := settings.get("gabor"):
        bank = GaborBank(**gabor | {"wavelengths": tuple(gabor["wavelengths"])})
        settings = settings | {"gabor": bank}
    return {"FineTuned": FineTuned, "ClosedForm": ClosedForm}[kind](**settings)
