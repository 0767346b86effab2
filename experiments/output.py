"""Results in the form that the docs keep them: tables, plots, and what they were measured on."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hrl_jax.files import write_text


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def save_figure(figure: Any, path: Path) -> None:
    """The same figure gives the same SVG, byte for byte."""
    from matplotlib import rc_context

    with rc_context({"svg.hashsalt": path.stem, "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts `text` between the page's comments `name` and `end of name`."""
    between = rf"(?s)(?<=<!-- {name} -->).*(?=<!-- end of {name} -->)"
    write_text(page, re.sub(between, lambda _: f"\n{text}\n", page.read_text("utf-8")))


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)", cpuinfo)
    libraries = ("jax", "flax", "optax", "torch", "timm", "numpy")
    return {
        "processor": processor[1] if processor else platform.machine(),
        "instructions": [f for f in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if f in cpuinfo],
        "cores": len(os.sched_getaffinity(0)),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
    }
