"""Every backbone by timm's name, with what has to travel with its weights."""

from dataclasses import dataclass

from hrl_jax.errors import UserError, suggest
from hrl_jax.models.densenet import DenseNet
from hrl_jax.models.layers import Trunk
from hrl_jax.models.resnet import Basic, Bottleneck, ResNet


@dataclass(frozen=True)
class Backbone:
    module: Trunk
    classifier: str  # timm's name for the linear head.
    tag: str = "tv_in1k"  # The default weights.
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)
    smallest_image: int = 32
    base: str = ""  # The backbone whose pretrained weights it takes, where names and shapes match.


BACKBONES = {
    "resnet18": Backbone(ResNet(Basic, (2, 2, 2, 2)), "fc"),
    "resnet34": Backbone(ResNet(Basic, (3, 4, 6, 3)), "fc"),
    "resnet50": Backbone(ResNet(Bottleneck, (3, 4, 6, 3)), "fc"),
    "resnet101": Backbone(ResNet(Bottleneck, (3, 4, 23, 3)), "fc"),
    "resnet152": Backbone(ResNet(Bottleneck, (3, 8, 36, 3)), "fc"),
    "densenet121": Backbone(DenseNet(32, (6, 12, 24, 16)), "classifier"),
    "densenet161": Backbone(DenseNet(48, (6, 12, 36, 24)), "classifier"),
    **{
        f"densenet121_cut{layers}": Backbone(
            DenseNet(32, (6, 12, layers), "cut_norm"), "classifier", base="densenet121"
        )
        for layers in range(1, 25)
    },
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UserError(f"there is no model named {name!r}. {suggest(name, BACKBONES)}")
    return BACKBONES[name]
