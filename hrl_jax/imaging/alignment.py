"""Whether two images show one patch of skin: fit a map between their keypoints, then test it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int, UInt8

from hrl_jax.imaging.keypoints import Keypoints, blur, log_grey, sample

_SEEDS = 40  # The most alike matches, among which a first consistent set is sought.
_REFITS = 3
_GRID = 64  # Points a side at which two aligned images are compared.
_COMPARED_WIDTH = 0.8  # The margins hold rulers and captions that unrelated images share.
_QUIET_SHARE = 0.35
_FLAT = 0.001  # Detail weaker than this is rounding and compression.
_BLACK = np.log(32 + 8)  # In `log_grey`: outside the lens, or the corners of a turned copy.


class Alignment(NamedTuple):
    # A place z in the first image lies at maps[0] * z + maps[1] * conj(z) + maps[2] in the second.
    maps: Complex[np.ndarray, "pairs 3"]
    matches: Int[np.ndarray, " pairs"]  # The spots that agree with the map.


class Agreement(NamedTuple):
    """Correlations of two aligned images' fine texture."""

    overall: Float[np.ndarray, " pairs"]
    # Where the texture is faintest. A shared ruler, hair, speck or outline is strong, and can
    # raise the overall figure, but not this one.
    quiet: Float[np.ndarray, " pairs"]


def align(first: Keypoints, second: Keypoints) -> Alignment:
    """The affine map that most matched spots agree on, for each pair of images."""
    partner, likeness, mirrored = _match(first.descriptors, second.descriptors)
    # Seen in a mirror where need be, the first image maps onto the second by a turn and a zoom.
    source = np.where(mirrored, first.places.conj(), first.places)
    source_frames = np.where(mirrored, first.frames.conj(), first.frames)
    target = np.take_along_axis(second.places, partner, axis=1)
    target_frames = np.take_along_axis(second.frames, partner, axis=1)
    turns = target_frames / np.where(source_frames == 0, 1, source_frames)

    agrees, seed = _largest_consistent_set(source, target, turns, likeness, mirrored)
    seed_mirrored = np.take_along_axis(mirrored, seed, axis=1)
    turn = np.take_along_axis(turns, seed, axis=1)
    eligible = (likeness > 0) & (mirrored == seed_mirrored)
    terms = np.stack([source, source.conj(), np.ones_like(source)], axis=-1)
    for _ in range(_REFITS):
        maps = _fit(terms, target, agrees, turn)
        turn = maps[:, :1]
        error = np.abs((terms @ maps[..., None])[..., 0] - target)
        agrees = eligible & (error < 0.015 + 0.6 * np.abs(target_frames))
        agrees &= np.abs(turns - turn) < 0.5 * np.abs(turn)
    return Alignment(np.where(seed_mirrored, maps[:, [1, 0, 2]], maps), agrees.sum(axis=1))


def correlate(
    first: UInt8[np.ndarray, "pairs size size 3"],
    second: UInt8[np.ndarray, "pairs size size 3"],
    maps: Complex[np.ndarray, "pairs 3"],
) -> Agreement:
    """Compares the middle of the closer view with the same skin in the other."""
    line = np.linspace(-_COMPARED_WIDTH / 2, _COMPARED_WIDTH / 2, _GRID)
    grid = (line + 1j * line[:, None]).astype(np.complex64)
    a, b, shift = maps.T[..., None, None]
    area_ratio = np.abs(a) ** 2 - np.abs(b) ** 2
    first_is_closer = np.abs(area_ratio) <= 1
    back = a.conj() * (grid - shift) - b * (grid - shift).conj()
    in_first = np.where(first_is_closer, grid, back / np.where(first_is_closer, 1, area_ratio))
    in_second = a * in_first + b * in_first.conj() + shift

    views, seen = [], np.ones(in_first.shape, bool)
    for pixels, places in ((first, in_first), (second, in_second)):
        size = pixels.shape[1]
        planes = np.arange(len(pixels))[:, None, None]
        view = sample(
            blur(log_grey(pixels), 0.7), planes, places * size + (size - 1) / 2 * (1 + 1j)
        )
        seen &= (np.maximum(np.abs(places.real), np.abs(places.imag)) < 0.5) & (view > _BLACK)
        views.append(view)
    seen = blur((~seen).astype(np.float32), 2) < 0.05  # Clear of the edge of what both show.
    details = [view - blur(view, 1) for view in views]
    loudness = np.where(seen, blur(np.abs(details[0] * details[1]), 2), np.inf)
    ranked = np.sort(loudness.reshape(len(seen), _GRID**2), axis=1)
    limit = ranked[np.arange(len(seen)), (_QUIET_SHARE * seen.sum(axis=(1, 2))).astype(int)]
    x, y = (_evened(blur(detail, 0.8)) * seen for detail in details)
    quiet = loudness <= limit[:, None, None]
    return Agreement(_correlation(x, y, 0.1), _correlation(x * quiet, y * quiet, 0.025))


def _evened(detail: Float[np.ndarray, "pairs grid grid"]) -> Float[np.ndarray, "pairs grid grid"]:
    """At about unit strength everywhere, but for areas too flat to have any."""
    return detail / np.sqrt(blur(np.square(detail), 1.5) + _FLAT**2)


def _correlation(x: np.ndarray, y: np.ndarray, least_area: float) -> Float[np.ndarray, " pairs"]:
    """Marked down where the share of the grid with texture is too small to judge by."""
    energies = [np.maximum(np.square(t).sum(axis=(1, 2)), least_area * _GRID**2) for t in (x, y)]
    return (x * y).sum(axis=(1, 2)) / np.sqrt(energies[0] * energies[1])


def _match(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each spot's best partner, their likeness (0 unless mutual), and if one mirrors the other."""
    kept, negated = (
        first[:, :, half].astype(np.float32) @ second[:, :, half].astype(np.float32).mT
        for half in range(2)
    )
    likeness = kept + np.abs(negated)
    partner = likeness.argmax(axis=2)
    best, sign = (np.take_along_axis(m, partner[..., None], 2)[..., 0] for m in (likeness, negated))
    mutual = best == np.take_along_axis(likeness.max(axis=1), partner, axis=1)
    return partner, np.where(mutual, best, 0), sign < 0


def _largest_consistent_set(
    source: Complex[np.ndarray, "pairs spots"],
    target: Complex[np.ndarray, "pairs spots"],
    turns: Complex[np.ndarray, "pairs spots"],
    likeness: Float[np.ndarray, "pairs spots"],
    mirrored: Bool[np.ndarray, "pairs spots"],
) -> tuple[Bool[np.ndarray, "pairs spots"], Int[np.ndarray, "pairs 1"]]:
    """One match implies a whole map, so every seed is tried and nothing is drawn at random."""
    members = np.zeros_like(mirrored)
    seeds = np.argsort(-likeness, axis=1, kind="stable")[:, :_SEEDS]
    source, target, turns, likeness, mirrored = (
        np.take_along_axis(part, seeds, axis=1)[:, None]
        for part in (source, target, turns, likeness, mirrored)
    )
    turn, reach = (turns + turns.mT) / 2, target - target.mT
    consistent = np.abs(turn * (source - source.mT) - reach) < 0.25 * np.abs(reach) + 0.005
    consistent &= np.abs(turns - turns.mT) < 0.4 * np.abs(turn)
    consistent &= (mirrored == mirrored.mT) & (likeness > 0) & (likeness.mT > 0)
    best = consistent.sum(axis=2).argmax(axis=1)[:, None]
    np.put_along_axis(members, seeds, consistent[np.arange(len(best)), best[:, 0]], axis=1)
    return members, np.take_along_axis(seeds, best, axis=1)


def _fit(
    terms: Complex[np.ndarray, "pairs spots 3"],
    target: Complex[np.ndarray, "pairs spots"],
    agrees: Bool[np.ndarray, "pairs spots"],
    turn: Complex[np.ndarray, "pairs 1"],
) -> Complex[np.ndarray, "pairs 3"]:
    """Least squares, drawn weakly to `turn` and to no stretch where the matches say little."""
    pull = np.array([1e-4, 2e-3, 1e-6])
    weighted = (terms.conj() * agrees[..., None]).mT
    moment = weighted @ target[..., None] + (pull * [1, 0, 0] * turn)[..., None]
    return np.linalg.solve(weighted @ terms + np.diag(pull), moment)[..., 0].astype(np.complex64)
