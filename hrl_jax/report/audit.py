"""The audit's page: the counts, and the images behind them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import UInt8

from hrl_jax.imaging.sharpness import BLURRY_BELOW
from hrl_jax.report import page
from hrl_jax.spil.findings import INDIRECT, Findings

_PAIRS_SHOWN, _IMAGES_SHOWN = 24, 32


def render(
    findings: Findings,
    pixels: UInt8[np.ndarray, "images size size 3"],
    title: str,
    seconds: Mapping[str, float],
) -> str:
    catalog, links, suspects = findings.catalog, findings.duplicates, findings.suspects

    @cache
    def image(row: int) -> dict[str, Any]:
        return {
            "id": catalog.ids[row],
            "label": catalog.classes[catalog.labels[row]],
            "split": findings.splits[row],
            "suggested": catalog.classes[suspects.suggested[row]],
            "sharpness": findings.sharpness[row],
            "thumbnail": page.thumbnail(pixels[row]),
        }

    def pairs(chosen: np.ndarray) -> list[dict[str, Any]]:
        """An even sample from the surest pair to the least sure, so that both can be judged."""
        direct = np.flatnonzero(chosen & (links.evidence != INDIRECT))
        ranked = direct[np.argsort(-np.nan_to_num(links.correlation[direct], nan=1), kind="stable")]
        places = np.linspace(0, len(ranked) - 1, min(len(ranked), _PAIRS_SHOWN)).round()
        return [
            {
                "images": [image(row) for row in links.pairs[link].tolist()],
                "evidence": links.evidence[link],
                "matches": links.matches[link],
                "correlation": links.correlation[link],
            }
            for link in ranked[places.astype(int)]
        ]

    def images(order: np.ndarray, chosen: np.ndarray) -> list[dict[str, Any]]:
        return [image(row) for row in order[chosen[order]][:_IMAGES_SHOWN].tolist()]

    return page.render(
        "audit.html",
        title=title,
        catalog=catalog,
        summary=findings.summary(),
        seconds=seconds,
        crossing=pairs(findings.crossing),
        conflicting=pairs(findings.conflicting),
        unlisted=pairs(findings.unlisted),
        listed=pairs(~findings.unlisted),
        suspects=images(suspects.worst_first, suspects.flagged),
        blurry=images(np.argsort(findings.sharpness), findings.blurry),
        blurry_below=BLURRY_BELOW,
    )
