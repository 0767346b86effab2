"""S-PIL's input, equation 9 of the HRL paper: frozen network features beside Gabor features."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from hrl_jax import devices
from hrl_jax.cache import cache_folder, cached_arrays
from hrl_jax.console import progress
from hrl_jax.data.store import ImageStore
from hrl_jax.files import atomic, fingerprint
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.kernels.pooling import spatial_mean
from hrl_jax.models.layers import Features
from hrl_jax.models.network import Pixels, Weights, frozen_features
from hrl_jax.models.weights import fold_norms, weights_digest

_VERSION = 1  # Part of the cache key: raise it when the same settings give other numbers.


@dataclass(frozen=True)
class Descriptor:
    """Its columns begin with the extractor's pooled features, which a classifier head sees."""

    extractor: str
    stages: int = 0  # How many of the last stages add each channel's mean and deviation.
    gabor: GaborBank | None = None
    precision: str = "float32"

    def __call__(self, weights: Weights, pixels: Pixels) -> Float[Array, "batch n"]:
        dtype = devices.compute_dtype(self.precision)
        return self.join(frozen_features(self.extractor, weights, pixels, dtype), pixels)

    def join(self, features: Features, pixels: Pixels) -> Float[Array, "batch n"]:
        parts = [features.pooled]
        for depth, stage in enumerate(features.stages[::-1][: self.stages]):
            mean = spatial_mean(stage)
            variance = jnp.maximum(spatial_mean(jnp.square(stage.astype(jnp.float32))) - mean**2, 0)
            # The last stage's mean is what was pooled. The constant keeps gradients finite.
            parts += [mean] * (depth > 0) + [jnp.sqrt(variance + 1e-8)]
        if self.gabor is not None:
            parts.append(self.gabor(pixels))
        return jnp.concatenate(parts, 1)

    def stream(
        self, weights: Weights, pixels: UInt8[np.ndarray, "images size size 3"], rows: np.ndarray
    ) -> Iterator[Float[np.ndarray, "batch n"]]:
        size = devices.inference_batch_size(pixels.shape[1], len(rows))
        batches = (pixels[rows[start : start + size]] for start in range(0, len(rows), size))
        return devices.map_batches(
            self, fold_norms(self.extractor, weights, self.precision), batches, size
        )


def describe(
    descriptor: Descriptor, weights: Weights, store: ImageStore, rows: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows n"]:
    """The descriptors of some of a store's images, computed once and then memory-mapped."""
    content = store.key, rows.tolist(), weights_digest(weights)
    arithmetic = jnp.dtype(devices.compute_dtype(descriptor.precision)).name, jax.default_backend()
    key = fingerprint(_VERSION, asdict(descriptor), arithmetic, content)
    path = cache_folder("descriptors") / f"{key}.npy"
    if cached_arrays(path) is None:
        with (
            atomic(path) as scratch,
            scratch.open("wb") as file,
            progress("Frozen features", len(rows)) as advance,
        ):
            for batch in descriptor.stream(weights, store.pixels, rows):
                if file.tell() == 0:
                    shape = (len(rows), batch.shape[1])
                    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(batch.tobytes())
                advance(len(batch))
    return np.load(path, mmap_mode="r")
