"""Optimizers and their learning-rate schedules, by name."""

from dataclasses import dataclass

import jax
import numpy as np
import optax

OPTIMIZERS = ("sgd", "adamw", "rmsprop")
SCHEDULES = ("constant", "one_cycle", "steps")


@dataclass(frozen=True)
class Optimizer:
    """Weight decay touches only kernels and matrices, never biases or BatchNorm."""

    name: str = "sgd"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    warmup: float = 0.1  # The share of the steps over which `one_cycle` climbs to its peak.
    momentum: float = 0.9
    weight_decay: float = 0.0
    # `steps` divides the rate after every so many epochs or, below 1, such a share of them all.
    divide_every: float = 1 / 3
    divide_by: float = 10.0

    @property
    def depends_on_length(self) -> bool:
        return self.schedule == "one_cycle" or (self.schedule == "steps" and self.divide_every < 1)

    def rate(self, steps: int, steps_per_epoch: int = 1) -> float | optax.Schedule:
        if self.schedule == "one_cycle":
            climb = round(self.warmup * steps)
            return optax.warmup_cosine_decay_schedule(
                self.learning_rate / 25, self.learning_rate, climb, max(steps, climb + 1)
            )
        if self.schedule == "steps":
            period = self.divide_every * (steps if self.depends_on_length else steps_per_epoch)
            return lambda step: (
                self.learning_rate / self.divide_by ** (step // max(round(period), 1))
            )
        return self.learning_rate

    def build(self, steps: int, steps_per_epoch: int = 1) -> optax.GradientTransformation:
        rate = self.rate(steps, steps_per_epoch)
        if self.name == "adamw":
            return optax.adamw(rate, self.momentum, weight_decay=self.weight_decay, mask=_decays)
        decay = optax.add_decayed_weights(self.weight_decay, _decays)
        if self.name == "rmsprop":
            # TensorFlow's form: ε under the root, a mean square that starts at 1, and momentum on
            # steps that already include the rate.
            descent = optax.rmsprop(rate, 0.9, 0.1, initial_scale=1, momentum=self.momentum)
        else:
            descent = optax.sgd(rate, self.momentum)
        return optax.chain(decay if self.weight_decay else optax.identity(), descent)


def starting_state(optimizer: optax.GradientTransformation, params: optax.Params) -> optax.OptState:
    """`optimizer.init(params)` on the host, where running it would compile a program a shape."""

    def is_mean_square(state: object) -> bool:
        return isinstance(state, optax.ScaleByRmsState)

    def fill(state: optax.OptState) -> optax.OptState:
        filled = np.ones if is_mean_square(state) else np.zeros
        return jax.tree.map(lambda array: filled(array.shape, array.dtype), state)

    return jax.tree.map(fill, jax.eval_shape(optimizer.init, params), is_leaf=is_mean_square)


def _decays(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda weight: weight.ndim > 1, params)
