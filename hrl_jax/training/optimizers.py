"""Optimizers and their learning-rate schedules, by name."""

from dataclasses import dataclass

import jax
import optax

OPTIMIZERS = ("sgd", "adamw")
SCHEDULES = ("constant", "one_cycle")


@dataclass(frozen=True)
class Optimizer:
    """Weight decay touches only kernels and matrices, never biases or BatchNorm."""

    name: str = "sgd"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    warmup: float = 0.1  # The share of the steps over which `one_cycle` climbs to its peak.
    momentum: float = 0.9
    weight_decay: float = 0.0

    def build(self, steps: int) -> optax.GradientTransformation:
        rate: float | optax.Schedule = self.learning_rate
        if self.schedule == "one_cycle":
            climb = round(self.warmup * steps)
            rate = optax.warmup_cosine_decay_schedule(
                self.learning_rate / 25, self.learning_rate, climb, max(steps, climb + 1)
            )
        if self.name == "adamw":
            return optax.adamw(rate, self.momentum, weight_decay=self.weight_decay, mask=_decays)
        decay = optax.add_decayed_weights(self.weight_decay, _decays)
        return optax.chain(
            decay if self.weight_decay else optax.identity(), optax.sgd(rate, self.momentum)
        )


def _decays(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda weight: weight.ndim > 1, params)
