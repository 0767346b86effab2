"""Finds and reads files of pretrained weights, without running any code that they hold."""

import errno
import json
import logging
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hrl_jax.console import say
from hrl_jax.errors import UserError
from hrl_jax.models.backbones import find_backbone

_PYTORCH_SUFFIXES = (".pth", ".pt", ".bin")


def weights_file(name: str, source: str) -> Path:
    """`source` is a file, or a timm tag, which is downloaded. "" is the backbone's default tag.

    A folder serves an ensemble of several backbones, whose members share one `source`.
    """
    backbone, path = find_backbone(name), Path(source).expanduser()
    if source and path.is_dir():
        return path / (backbone.torchvision_file or f"{name}.safetensors")
    if source and (path.suffix or len(path.parts) > 1 or path.is_file()):
        return path
    if backbone.torchvision_file:
        raise UserError(
            f"timm has no weights for {name}. Download torchvision's from https://download.pytorch"
            f".org/models/{backbone.torchvision_file} and pass --config.model.weights=FILE "
            "(spil.weights for S-PIL's extractor), or the folder that holds it. Reading that file "
            "needs PyTorch."
        )
    repository = f"timm/{name}.{source or backbone.tag}"
    path = _download(repository, "model.safetensors")
    if source not in ("", backbone.tag):
        _check_inputs(name, repository)
    return path


def read_state(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file or a PyTorch state dictionary, by name."""
    try:
        return _read_pytorch(path) if path.suffix in _PYTORCH_SUFFIXES else load_file(path)
    except (OSError, SafetensorError) as error:
        if path.match("models--timm--*/snapshots/*/*") and path.exists():
            raise UserError(
                f"the download {path.resolve()} is damaged. Delete it, and it is fetched again."
            ) from None
        raise UserError(
            f"{path} cannot be read as weights ({error}). model.weights takes a .safetensors or "
            ".pth file with timm's names, a timm tag such as tv_in1k, or random."
        ) from None


def _read_pytorch(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            import torch
        except ImportError:
            raise UserError(
                f"reading {path} needs PyTorch: pip install 'hrl-jax[pth]'. Or convert it to "
                ".safetensors on a machine that has PyTorch."
            ) from None
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            return {key: tensor.detach().float().numpy() for key, tensor in state.items()}
        except MemoryError:
            raise
        except Exception:  # A damaged pickle can raise anything.
            raise UserError(
                f"{path} is damaged, or holds more than named tensors. "
                "Save the weights alone, with torch.save(model.state_dict(), FILE)."
            ) from None


def _check_inputs(name: str, repository: str) -> None:
    """A few tags were trained on other inputs, and would quietly give poor features."""
    backbone = find_backbone(name)
    settings = json.loads(_download(repository, "config.json").read_bytes())["pretrained_cfg"]
    if not np.allclose([settings["mean"], settings["std"]], [backbone.mean, backbone.deviation]):
        raise UserError(
            f"the weights {repository} expect pixels normalised by another mean and deviation "
            f"than {name} gets here. Choose another tag, such as {backbone.tag}."
        )


def _download(repository: str, file: str) -> Path:
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    say(f"Downloading {repository}/{file} from Hugging Face.")
    # Without a network it would log twenty lines of retries before the one that says so.
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # A broken transfer raises its HTTP or Xet client's own types.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise UserError(
                f"cannot store the weights {repository}: {error}. Set HF_HOME to a folder with "
                "room for them that you may write to."
            ) from None
        raise UserError(
            f"cannot fetch the weights {repository} from Hugging Face ({type(error).__name__}). "
            f"Check the tag and the network, or download https://huggingface.co/{repository}"
            "/resolve/main/model.safetensors elsewhere and pass --config.model.weights=FILE."
        ) from None
