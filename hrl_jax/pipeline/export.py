"""Writes a model for use without this package, with its model card."""

from importlib.resources import files
from pathlib import Path

from hrl_jax.data.decoding import parse_method
from hrl_jax.errors import UserError
from hrl_jax.files import Given, atomic, write_json, write_text
from hrl_jax.inference.classifier import model_folder
from hrl_jax.inference.export import runs_in_timm, stablehlo, write_timm
from hrl_jax.inference.model import Model
from hrl_jax.report.card import CARD, model_card, usage


def export(model: Given, out: Given) -> list[Path]:
    """Fills the new folder `out`, and returns its files."""
    source, folder = model_folder(model), Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{out} exists already. Name a new or empty folder, or remove it.")
    loaded = Model.load(source)
    members = [member for member, _ in loaded.all_members()]
    members = members if loaded.combiner is None and all(map(runs_in_timm, members)) else []
    names = ["."] if len(members) == 1 else [f"network{index}" for index in range(len(members))]
    has_card = (source / CARD).exists()
    card = (source / CARD).read_text("utf-8") if has_card else model_card(loaded, None)
    with atomic(folder) as scratch:
        scratch.mkdir()
        (scratch / "model.stablehlo").write_bytes(stablehlo(loaded))
        for name, member in zip(names, members, strict=True):
            write_timm(scratch / name, loaded, member)
        inputs = [(size, *parse_method(method)) for size, method in loaded.views]
        if any(is_hairless for *_, is_hairless in inputs):
            (scratch / "hair.py").write_bytes((files("hrl_jax.data") / "hair.py").read_bytes())
        facts = {
            "classes": loaded.classes,
            "class_frequencies": loaded.class_prior,
            "inputs": [{"size": s, "resize": r, "remove_hair": h} for s, r, h in inputs],
            "test_time_augmentation": loaded.uses_flips,
        }
        write_json(scratch / "export.json", facts)
        write_text(scratch / CARD, f"{card}\n{usage(loaded, names)}")
    return sorted(path for path in folder.rglob("*") if path.is_file())
