"""Every backbone by timm's name, with what has to travel with its weights."""

import difflib
from dataclasses import dataclass, replace
from typing import Any

from hrl_jax.errors import UserError
from hrl_jax.models.alexnet import AlexNet
from hrl_jax.models.convnext import ConvNeXt
from hrl_jax.models.densenet import DenseNet
from hrl_jax.models.efficientnet import EFFICIENTNET_B0, MOBILENET_V2
from hrl_jax.models.googlenet import GoogLeNet
from hrl_jax.models.inception_v3 import InceptionV3
from hrl_jax.models.inception_v4 import InceptionV4
from hrl_jax.models.layers import Trunk
from hrl_jax.models.raw_pixels import RawPixels
from hrl_jax.models.resnet import Basic, Bottleneck, ResNet
from hrl_jax.models.senet import SENet
from hrl_jax.models.vgg import VGG
from hrl_jax.models.vit import ViT
from hrl_jax.models.wavelet_resnet import VARIANTS, WaveletResNet


@dataclass(frozen=True)
class Backbone:
    module: Trunk
    classifier: str  # timm's name for the linear head.
    tag: str = "tv_in1k"  # The default weights; none for a backbone without any.
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)
    smallest_image: int = 32
    base: str = ""  # The backbone whose pretrained weights it takes, where names and shapes match.
    rewired: bool = False  # Whether those weights give no usable features until they are tuned.
    torchvision_file: str = ""  # For a network that timm lacks: its weights on torchvision's host.
    auxiliary: tuple[str, ...] = ()  # Further classifiers in its files, which nothing reads.
    sized: bool = False  # Whether timm has to be told the image size.
    tuning_rate: float = 3e-4  # A peak rate for AdamW that keeps what the weights have learnt.

    @property
    def is_in_timm(self) -> bool:
        return bool(self.tag) and not (self.base or self.torchvision_file)


def _inception(module: Trunk, classifier: str, smallest_image: int = 75, **more: Any) -> Backbone:
    """These networks learnt from pixels between -1 and 1."""
    half = (0.5, 0.5, 0.5)
    return Backbone(
        module, classifier, mean=half, deviation=half, smallest_image=smallest_image, **more
    )


def _dinov2(width: int) -> Backbone:
    return Backbone(ViT(width, 12), "head", "lvd142m", sized=True, tuning_rate=1e-5)


BACKBONES = {
    "resnet18": Backbone(ResNet(Basic, (2, 2, 2, 2)), "fc"),
    "resnet34": Backbone(ResNet(Basic, (3, 4, 6, 3)), "fc"),
    "resnet50": Backbone(ResNet(Bottleneck, (3, 4, 6, 3)), "fc"),
    "resnet101": Backbone(ResNet(Bottleneck, (3, 4, 23, 3)), "fc"),
    "resnet152": Backbone(ResNet(Bottleneck, (3, 8, 36, 3)), "fc"),
    "densenet121": Backbone(DenseNet(32, (6, 12, 24, 16)), "classifier"),
    "densenet161": Backbone(DenseNet(48, (6, 12, 36, 24)), "classifier"),
    "inception_v3": _inception(InceptionV3(), "fc", auxiliary=("AuxLogits",)),
    "inception_v4": _inception(InceptionV4(), "last_linear", tag="tf_in1k"),
    "googlenet": _inception(
        GoogLeNet(), "fc", 32, torchvision_file="googlenet-1378be20.pth", auxiliary=("aux1", "aux2")
    ),
    "alexnet": Backbone(
        AlexNet(), "classifier.6", smallest_image=63, torchvision_file="alexnet-owt-7be5be79.pth"
    ),
    "vgg19": Backbone(VGG((2, 2, 4, 4, 4)), "head.fc"),
    "senet154": Backbone(SENet((3, 8, 36, 3)), "fc", "gluon_in1k"),
    "mobilenetv2_100": Backbone(MOBILENET_V2, "classifier", "ra_in1k"),
    "efficientnet_b0": Backbone(EFFICIENTNET_B0, "classifier", "ra_in1k"),
    "convnext_tiny": Backbone(ConvNeXt(96, (3, 3, 9, 3)), "head.fc", "fb_in22k"),
    "convnext_small": Backbone(ConvNeXt(96, (3, 3, 27, 3)), "head.fc", "fb_in22k"),
    "convnext_base": Backbone(ConvNeXt(128, (3, 3, 27, 3)), "head.fc", "fb_in22k"),
    "vit_small_patch14_dinov2": _dinov2(384),
    "vit_base_patch14_dinov2": _dinov2(768),
    "pixels": Backbone(RawPixels(), "head", tag=""),
}
BACKBONES |= {
    f"densenet121_cut{layers}": Backbone(
        DenseNet(32, (6, 12, layers), "cut_norm"), "classifier", base="densenet121"
    )
    for layers in range(1, 25)
} | {
    f"{name}_{ending}": replace(
        backbone, module=WaveletResNet.like(backbone.module, changes), base=name, rewired=True
    )
    for name, backbone in BACKBONES.items()
    if isinstance(backbone.module, ResNet)
    for ending, changes in VARIANTS.items()
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UserError(f"there is no model named {name!r}. {suggest_backbone(name)}")
    return BACKBONES[name]


def suggest_backbone(name: str) -> str:
    """Like `errors.suggest`, but with the many variants in a few words."""
    whole = [known for known, backbone in BACKBONES.items() if not backbone.base]
    # "dinov2" and "mobilenet" are too short to be near any name.
    containing = [known for known in whole if name and name.lower() in known]
    if nearest := containing or difflib.get_close_matches(name, BACKBONES, n=1):
        return f"Did you mean {' or '.join(nearest)}?"
    return (
        f"Choose from: {', '.join(whole)}; densenet121_cut1 to densenet121_cut24; or a ResNet's "
        f"name followed by one of _{', _'.join(VARIANTS)}."
    )


def frozen_form(name: str) -> str:
    """The network that describes images in this one's place before it is tuned: mostly itself."""
    backbone = find_backbone(name)
    return backbone.base if backbone.rewired else name
