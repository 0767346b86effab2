"""The model card: what a model is, what it learnt from, how well it does, and how to run it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import hrl_jax
from hrl_jax.data.decoding import parse_method
from hrl_jax.report import text

if TYPE_CHECKING:
    from hrl_jax.inference.model import Model

CARD = "README.md"
_RESIZES = {
    "squash": "resize the whole frame to {0} × {0}",
    "crop": "cut out the largest centred square and resize it to {0} × {0}",
    "pad": "fit the frame inside {0} × {0}, centred on black",
}
_RESIZE_CODE = {
    "squash": "image.resize(({0}, {0}), Image.BICUBIC)",
    "crop": "ImageOps.fit(image, ({0}, {0}), Image.BICUBIC)",
    # Just under a half, so that an odd margin is divided as in training.
    "pad": "ImageOps.pad(image, ({0}, {0}), Image.BICUBIC, centering=(0.4999, 0.4999))",
}


def model_card(model: "Model", metrics: Mapping[str, Any] | None) -> str:
    """Holds no image and no id."""
    assumed = text.frequencies(model.classes, model.class_prior)
    parts = [
        "# Skin-lesion classifier",
        "**This is a research tool and not a medical device. Do not use it to diagnose or treat "
        "anyone.** It always names one of its classes, whatever it is shown, and may do much worse "
        "on other cameras, clinics and skin types than on its own data.",
        f"The model is {model.description}, trained with hrl-jax {hrl_jax.__version__}. "
        + text.markdown_text(
            f"Its classes, in order: {', '.join(model.classes)}. Probabilities assume {assumed}."
        ),
    ]
    if metrics is None:
        return "\n\n".join([*parts, "Its data, licence and scores were not recorded.\n"])
    data = metrics["data"]
    sets = {name.capitalize(): metrics[name] for name in ("test", "validation") if name in metrics}
    shown, scores = next(iter(sets.items()))
    parts += [
        "## Data and licence",
        text.markdown_text(f"Data: {data['layout']}; {data['images']:,} images in all."),
        text.markdown_text(f"Licence of the data: {data['licence'] or 'not stated by the source'}.")
        + " Its terms, and those of any pretrained weights, may limit the use of this model.",
        "## Scores",
        "With 95% intervals from a bootstrap over lesions or patients. Validation chose the model.",
        *map(text.markdown_text, [*text.run_notes(metrics), *text.caveats(scores)]),
        text.markdown_table(text.overall_table(sets)),
        f"On the {shown.lower()} set:",
        text.markdown_table(text.class_table(scores)),
        *([text.markdown_table(text.subgroup_table(scores))] if scores["subgroups"] else []),
    ]
    return "\n\n".join(parts) + "\n"


def usage(model: "Model", timm_folders: Sequence[str]) -> str:
    """How to run an export. The code takes `images`, a list of upright RGB Pillow images."""
    steps, inputs, hair = [], {}, []
    for size, method in model.views:
        resize, is_hairless = parse_method(method)
        steps.append(_RESIZES[resize].format(size))
        code = _RESIZE_CODE[resize].format(size)
        if is_hairless:
            steps[-1] += " and apply `hair.py`, which needs SciPy"
            code, hair = f"remove_hair(np.asarray({code}))", ["from hair import remove_hair"]
        inputs[size, method] = f"np.stack([{code} for image in images])"
    preparing = "; then, for the next input, ".join(steps)
    stablehlo = [
        "import jax, numpy as np",
        "from PIL import Image, ImageOps",
        *hair,
        "",
        'model = jax.export.deserialize(open("model.stablehlo", "rb").read())',
        "probabilities = model.call(",
        *(f"    {pixels}," for pixels in inputs.values()),
        ")",
    ]
    parts = [
        "## Use",
        f"Turn each image upright, convert it to RGB, and {preparing}. Resizing is bicubic. "
        "The code runs in this folder, on a list of RGB Pillow `images`. `export.json` "
        "lists the classes and inputs.",
        "StableHLO takes uint8 batches of any size, and needs only `jax` and `flatbuffers`:",
        _code(stablehlo),
    ]
    if timm_folders:
        flipped = "sum(network(x.flip(axes)) for axes in ([], [3], [2], [2, 3])) / 4"
        logits = flipped if model.test_time_augmentation else "network(x)"
        timm = [
            "import numpy as np, timm, torch",
            "from PIL import Image, ImageOps",
            *hair,
            "",
            "def logits(folder, pixels):",
            '    network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()',
            '    mean, std = (torch.tensor(network.pretrained_cfg[k]) for k in ("mean", "std"))',
            "    x = ((torch.from_numpy(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)",
            "    with torch.no_grad():",
            f"        return {logits}",
            "",
            "probabilities = torch.stack([",
            *(
                f'    logits("{folder}", {inputs[member.view]}),'
                for folder, (member, _) in zip(timm_folders, model.all_members(), strict=True)
            ),
            "]).mean(0).softmax(1)",
        ]
        parts += ["PyTorch with timm gives the same probabilities:", _code(timm)]
    return "\n\n".join(parts) + "\n"


def _code(lines: Sequence[str]) -> str:
    return "\n".join(["```python", *lines, "```"])
