"""Several networks that tune different last layers of one backbone, and share the frozen ones.

They are one flat dictionary: the frozen weights under their usual paths, and branch i's own under
`branch{i}/`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flax import linen as nn

from hrl_jax.models.layers import Layer
from hrl_jax.models.network import Weights


def as_branch(index: int, weights: Weights) -> Weights:
    return {f"branch{index}/{path}": weight for path, weight in weights.items()}


def of_branch(index: int, weights: Weights) -> Weights:
    prefix = f"branch{index}/"
    return {path.removeprefix(prefix): w for path, w in weights.items() if path.startswith(prefix)}


def tuned_copies(weights: Weights, frozen_by_branch: Sequence[Collection[str]]) -> Weights:
    """Each branch's own copy of the weights that it does not freeze."""
    copies: Weights = {}
    for index, frozen in enumerate(map(set, frozen_by_branch)):
        copies |= as_branch(index, {path: w for path, w in weights.items() if path not in frozen})
    return copies


def trunk_under(own: Collection[str], weights: Weights) -> Weights:
    """The shared weights that a branch has no `own` ones for."""
    return {
        path: weight
        for path, weight in weights.items()
        if not path.startswith("branch") or not path.partition("/")[0][6:].isdecimal()
        if path.replace("/folded_norm", "/weight") not in own
    }


class SharedTrunk:
    """While one batch is traced, hands later branches what earlier ones got from frozen layers.

    It needs to know nothing of the backbone: until a branch first uses a weight of its own, it
    computes just what every other branch does.
    """

    def __init__(self) -> None:
        self._calls: dict[tuple, tuple[list[str], Any]] = {}

    @contextmanager
    def branch(self, own: Collection[str]) -> Iterator[None]:
        used: list[str] = []
        has_forked = False

        def intercept(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
            nonlocal has_forked
            module, start = context.module, len(used)
            if isinstance(module, Layer) and context.method_name == "weight":
                used.append("/".join((*module.path, args[0])))
                has_forked |= used[-1] in own
            if has_forked or context.method_name != "__call__":
                return call(*args, **kwargs)
            key = module.path, start
            paths, result = self._calls.get(key, ([], None))
            if paths and not any(path in own for path in paths):
                used.extend(paths)
                return result
            result = call(*args, **kwargs)
            if not has_forked:
                self._calls[key] = used[start:], result
            return result

        with nn.intercept_methods(intercept):
            yield
