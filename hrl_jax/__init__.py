"""Skin-lesion classifiers and scores that can be published, in JAX."""

import importlib
from typing import Any

__version__ = "0.2.1"

# Resolved on first use, so that `hrl --help` never imports JAX.
_PUBLIC = {
    "UserError": "hrl_jax.errors",
    "audit": "hrl_jax.pipeline.audit",
    "compare": "hrl_jax.pipeline.compare",
    "evaluate": "hrl_jax.pipeline.evaluate",
    "export": "hrl_jax.pipeline.export",
    "load": "hrl_jax.inference.classifier",
    "predict": "hrl_jax.pipeline.predict",
    "prepare": "hrl_jax.pipeline.prepare",
    "train": "hrl_jax.pipeline.train",
    "load_config": "hrl_jax.pipeline.config",
    "GaborBank": "hrl_jax.imaging.gabor",
    "Sampler": "hrl_jax.data.sampling",
    "SPIL": "hrl_jax.spil.estimator",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'hrl_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return __all__
