"""`hrl audit`: what is wrong with a data set, found with no training."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hrl_jax import devices
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.store import ImageStore, open_store
from hrl_jax.data.tables import write_table
from hrl_jax.errors import UserError, some
from hrl_jax.files import Given, OneOrMore, as_names, write_json, write_text
from hrl_jax.imaging.sharpness import sharpness
from hrl_jax.models.weights import load_weights
from hrl_jax.pipeline.dataset import load_images, timed
from hrl_jax.report import audit as audit_page
from hrl_jax.spil import duplicates, suspects
from hrl_jax.spil.descriptors import describe
from hrl_jax.spil.findings import Findings, join_groups, join_lesions

_SUMMARY, _PAGE = "audit.json", "report.html"
_IMAGES_A_BATCH = 8
_SMALLER_SIZES = (64, 96, 128)


def audit(
    data: OneOrMore,
    workdir: Given,
    *,
    test_data: OneOrMore = (),
    weights: str = "",
    **options: str,
) -> dict[str, Any]:
    """Writes the page and the tables into `workdir`, and returns the counts in its audit.json.

    `options` are the fields of `ReadOptions`, such as `label` and `group_columns`.
    """
    folder = Path(workdir).expanduser()
    sources = [Path(s) for s in as_names(data)]
    _check_free(folder, sources)
    devices.prepare()
    network = load_weights(suspects.DESCRIPTOR.extractor, weights)
    images = load_images(data, ReadOptions(**options), test_sources=test_data, views=[])
    catalog, seconds, store = images.catalog, images.seconds, images.stores[duplicates.VIEW]
    groups = join_groups(catalog, images.links)
    with timed(seconds, "Label check"):
        looked_at = _not_enlarged(store, catalog.files)
        features = describe(suspects.DESCRIPTOR, network, looked_at, np.arange(len(store)))
        lesions = join_lesions(catalog, images.links)
        doubts = suspects.rank_labels(features, catalog.labels, groups, lesions)
    with timed(seconds, "Sharpness"):
        findings = Findings(catalog, images.links, groups, doubts, _sharpness(store))

    summary = findings.summary()
    write_json(folder / _SUMMARY, summary)  # First, since it marks the other files as ours.
    for name, table in _TABLES.items():
        rows = table(findings)
        write_table(folder / name, next(rows), rows)
    title = ", ".join(source.absolute().name for source in sources)
    write_text(folder / _PAGE, audit_page.render(findings, store.pixels, title, seconds))
    return summary


def summarise(summary: Mapping[str, Any], workdir: Given) -> str:
    leaks = [
        "{images:,} of {of:,} {split} images have a relative in {linked_to}".format(**leak)
        for leak in summary["leaks"]
    ] or [
        f"no split is given; a random one by image would leak {summary['random_split_leak']:.0%} "
        "of its test images"
    ]
    lines = [
        ("Images", "{images:,} in {groups:,} groups".format(**summary)),
        (
            "Duplicates",
            "{duplicate_pairs:,} pairs: {unlisted_pairs:,} not grouped by the source, "
            "{conflicting_pairs:,} with conflicting labels".format(**summary),
        ),
        *(("" if number else "Leaks", leak) for number, leak in enumerate(leaks)),
        ("Suspect labels", f"{summary['suspect_labels']:,}"),
        ("Blurry", f"{summary['blurry']:,}"),
        ("Report", Path(workdir) / _PAGE),
    ]
    return "\n".join(f"{name:<16}{text}" for name, text in lines)


def _check_free(folder: Path, sources: list[Path]) -> None:
    advice = f"Choose another --workdir, such as {folder / 'audit'}."
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder as --workdir.")
    if folder.resolve() in [source.expanduser().resolve() for source in sources]:
        raise UserError(f"the audit's tables would be taken for labels in {folder}. {advice}")
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a training run. {advice}")
    taken = [name for name in (*_TABLES, _PAGE) if (folder / name).exists()]
    if taken and not (folder / _SUMMARY).exists():
        raise UserError(f"the audit would overwrite {some(taken)} in {folder}. {advice}")


def _not_enlarged(store: ImageStore, files: np.ndarray) -> ImageStore:
    """Enlarging thumbnails shows the network nothing more, at several times the cost."""
    size = next((size for size in _SMALLER_SIZES if store.frames.max() <= size), None)
    return open_store(files, size) if size else store


def _sharpness(store: ImageStore) -> np.ndarray:
    batches = np.split(np.arange(len(store)), range(_IMAGES_A_BATCH, len(store), _IMAGES_A_BATCH))
    return np.concatenate([sharpness(store.read(rows)) for rows in batches])


def _label_names(findings: Findings) -> np.ndarray:
    return np.array(findings.catalog.classes)[findings.catalog.labels]


def _duplicates_table(findings: Findings) -> Iterator[Any]:
    yield (
        *("image_a", "image_b", "evidence", "matches", "correlation", "label_a", "label_b"),
        *("split_a", "split_b", "conflicting", "grouped_by_source"),
    )
    links, ids, labels = findings.duplicates, findings.catalog.ids, _label_names(findings)
    for link in np.lexsort(links.pairs.T[::-1]):
        pair, matches = links.pairs[link], links.matches[link]
        fit = (matches, f"{links.correlation[link]:.3f}") if matches else ("", "")
        marks = int(findings.conflicting[link]), int(not findings.unlisted[link])
        yield *ids[pair], links.evidence[link], *fit, *labels[pair], *findings.splits[pair], *marks


def _suspects_table(findings: Findings) -> Iterator[Any]:
    yield "image", "label", "likeliest_other", "score", "flagged"
    catalog, doubts, labels = findings.catalog, findings.suspects, _label_names(findings)
    for row in doubts.worst_first:
        suggested, score = catalog.classes[doubts.suggested[row]], f"{doubts.scores[row]:.4f}"
        yield catalog.ids[row], labels[row], suggested, score, int(doubts.flagged[row])


def _leaks_table(findings: Findings) -> Iterator[Any]:
    yield "image", "split", "relative", "relative_split"
    for (name, other), pairs in findings.leaks.items():
        for image, relative in findings.catalog.ids[pairs]:
            yield image, name, relative, other


def _images_table(findings: Findings) -> Iterator[Any]:
    yield "image", "label", "group", "split", "sharpness", "blurry"
    catalog = findings.catalog
    quality = (f"{value:.2f}" for value in findings.sharpness), findings.blurry.astype(int)
    names = catalog.ids, _label_names(findings), findings.groups, catalog.splits
    yield from zip(*names, *quality, strict=True)


# Each yields its header, then its rows.
_TABLES = {
    "duplicates.csv": _duplicates_table,
    "suspect_labels.csv": _suspects_table,
    "leaks.csv": _leaks_table,
    "images.csv": _images_table,
}
