"""What every page shares: the templates, and pictures that travel inside the file."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
from jaxtyping import UInt8
from markupsafe import Markup, escape
from PIL import Image

import hrl_jax
from hrl_jax.report.text import figure, span


def render(template: str, **values: Any) -> str:
    """One self-contained page. Every value is escaped unless it is `Markup`."""
    return _environment().get_template(template).render(version=hrl_jax.__version__, **values)


def thumbnail(pixels: UInt8[np.ndarray, "height width 3"], size: int = 160) -> str:
    """A JPEG `data:` address, of about 5 kB at the default size."""
    image = Image.fromarray(np.asarray(pixels))
    image.thumbnail((size, size), Image.Resampling.LANCZOS)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return data_address(encoded.getvalue(), "image/jpeg")


def data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def breakable(name: str) -> Markup:
    """Lets a narrow caption break `seborrheic_keratosis` between its words."""
    return escape(name).replace("_", Markup("_<wbr>"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hrl_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=figure,
        span=span,
        duration=duration,
        breakable=breakable,
        thousands="{:,}".format,
        percent="{:.0%}".format,
    )
    return environment
