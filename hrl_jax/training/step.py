"""One update: augmentation, loss, gradient and optimizer in one program on every device."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from hrl_jax import devices
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.models.branches import SharedTrunk, as_branch, of_branch, trunk_under
from hrl_jax.models.network import Weights, head_logits, is_running_statistic, training_features
from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.spil.joining import join
from hrl_jax.training.center_loss import CENTRES, CenterLoss
from hrl_jax.training.optimizers import starting_state

Data = Any  # NumPy's arrays on the host, and JAX's inside the step.


class State(NamedTuple):
    params: Weights
    stats: Weights  # Running statistics of the BatchNorms that are tuned.
    optimizer: optax.OptState


class Constants(NamedTuple):
    frozen: Weights
    log_prior: Float[Array, " classes"]  # Added to the logits; zero for no class correction.
    images: UInt8[Data, "images size size 3"] | None  # None when batches bring their own.


class Batch(NamedTuple):
    """Every array has two more leading axes: this host's devices, then accumulated parts."""

    images: Int[Data, " part"] | UInt8[Data, "part size size 3"]  # Resident rows, or pixels.
    labels: Int[Data, " part"]
    shares: Float[Data, " part"]  # Of the whole batch's loss. They sum to 1; padding has 0.
    noise: Float[Data, "part draws"]


type Step = Callable[[State, Constants, Batch], tuple[State, Float[Array, ""]]]


def start_state(
    weights: Weights, frozen_paths: Collection[str], optimizer: optax.GradientTransformation
) -> State:
    """On the host. Frozen weights stay out of it, so they get no gradient and no decay."""
    tuned = {path: w for path, w in weights.items() if path not in frozen_paths}
    stats = {path: w for path, w in tuned.items() if is_running_statistic(path)}
    params = {path: w for path, w in tuned.items() if path not in stats}
    return State(params, stats, starting_state(optimizer, params))


def make_step(
    backbone: str,
    augmentation: Augmentation | None,
    optimizer: optax.GradientTransformation,
    dtype: DTypeLike,
    center_loss: CenterLoss | None = None,
    branches: int = 0,
    joined: Descriptor | None = None,
) -> Step:
    """The step gives up the old state's memory, and returns the new state and the mean loss."""

    def network_loss(params: Weights, stats: Weights, constants: Constants, part: Batch) -> tuple:
        features, stats = training_features(
            backbone, params, stats, constants.frozen, part.images, dtype
        )
        pooled = features.pooled
        if joined is not None:
            pooled = join(pooled, joined, constants.frozen, part.images, dtype)
        # Logit adjustment (Menon et al. 2021): the plain logits then assume equal classes.
        logits = head_logits(params, pooled) + constants.log_prior
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, part.labels)
        if center_loss is not None:
            distances, stats[CENTRES] = center_loss(
                stats[CENTRES], pooled, part.labels, part.shares > 0
            )
            losses += distances
        return jnp.sum(losses * part.shares), stats

    def loss(params: Weights, stats: Weights, constants: Constants, part: Batch) -> tuple:
        pixels = part.images if constants.images is None else constants.images[part.images]
        if augmentation is not None:
            pixels = augmentation(pixels, part.noise)
        part = part._replace(images=pixels)
        if not branches:
            return network_loss(params, stats, constants, part)
        # The gradient of the sum gives each branch the update that it would get alone.
        trunk, total = SharedTrunk(), 0
        moved: Weights = {}
        for index in range(branches):
            own_params, own_stats = of_branch(index, params), of_branch(index, stats)
            own = own_params | own_stats
            under = constants._replace(frozen=trunk_under(own, constants.frozen))
            with trunk.branch(own):
                value, own_stats = network_loss(own_params, own_stats, under, part)
            total, moved = total + value, moved | as_branch(index, own_stats)
        return total, moved

    def step(state: State, constants: Constants, batch: Batch) -> tuple[State, Array]:
        def gradient(stats: Weights, part: Batch) -> tuple:
            differentiate = jax.value_and_grad(loss, has_aux=True)
            (value, stats), gradients = differentiate(state.params, stats, constants, part)
            return stats, (value, gradients)

        def add_part(carried: tuple, part: Batch) -> tuple:
            stats, sums = gradient(carried[0], part)
            return (stats, optax.tree.add(carried[1], sums)), None

        if len(batch.labels) == 1:
            stats, sums = gradient(state.stats, jax.tree.map(lambda x: x[0], batch))
        else:
            zeros = jnp.zeros(()), optax.tree.zeros_like(state.params)
            (stats, sums), _ = jax.lax.scan(add_part, (state.stats, zeros), batch)
        value, gradients = devices.total(sums)
        value = value / branches if branches else value
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), stats, optimizer_state), value

    return devices.parallel(step, 2, across_hosts=True, donate=True)
