"""Scores a predictions file against a source's labels."""

import filecmp
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.classes import choose_classes, class_key
from hrl_jax.data.groups import join, sharing
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import list_images, read_catalog
from hrl_jax.data.taxonomy import Merger
from hrl_jax.data.taxonomy_sources import AUTO
from hrl_jax.errors import UserError, some, suggest
from hrl_jax.files import Given, OneOrMore, as_names
from hrl_jax.pipeline.finished import HELD_OUT, FinishedRun, check_rows, file_digest
from hrl_jax.pipeline.levels import Level
from hrl_jax.pipeline.predictions import Predictions, match_names, read_predictions
from hrl_jax.scoring.assessment import assess
from hrl_jax.scoring.curves import SENSITIVITY, choose_thresholds
from hrl_jax.scoring.metrics import Scores

_ISIC_2017 = {"melanoma", "seborrheic keratosis"}


def evaluate(
    predictions: Given,
    data: OneOrMore = (),
    *,
    run: Given | None = None,
    split: str = "",
    sensitivity: float = SENSITIVITY,
    validation: Given | None = None,
    level: int = 0,
    **reading: str,
) -> Scores:
    """Scores with intervals, as in a run's `metrics.json`.

    `run`, by default the one that the file lies in, says which images the model has seen, and
    gives groups and thresholds. `split` names the rows to score, or is `all`. `validation` is a
    second predictions file to fix the thresholds on. `level` scores that level of the run's tree,
    or of the one that `taxonomy` names. `reading` takes `label`, `classes` and the other
    `ReadOptions`.
    """
    if split not in ("", *SPLITS, "all"):
        raise UserError(f"there is no split {split!r}. {suggest(split, (*SPLITS, 'all'))}")
    if not 0 < sensitivity <= 1:
        raise UserError(f"--sensitivity is a share above 0 and up to 1, not {sensitivity:g}.")
    file = read_predictions(Path(predictions).expanduser())
    finished = FinishedRun(Path(run).expanduser()) if run else FinishedRun.holding(file.path)
    own = _own_split(file.path, finished)
    sources = as_names(data)
    catalog, options = _read_labels(sources, reading, finished)
    file, notes = _for_task(file, catalog, options.classes)
    tree = _level(level, reading.get("taxonomy", ""), catalog, finished)
    finest, catalog = catalog, tree.of_labels(catalog)
    file = tree.of_predictions(file, catalog.classes)
    learnt = tree.merger(finished.metrics["classes"]) if finished else Merger.keeping(())
    catalog = _with_absent_classes(catalog, file, learnt.names)
    probabilities = file.columns(catalog.classes, "the data")

    roles = catalog.splits
    if finished:
        catalog = catalog if own else _with_files(catalog, sources, options)
        catalog, roles = _as_seen_by(finished, catalog, own)
    found = match_names(catalog.ids, file.ids)
    split = split or own or _split_of(roles[found >= 0])
    wanted = _wanted(roles, split, bool(finished))
    strangers = np.delete(file.ids, found[(found >= 0) & (wanted if own else True)])
    extra = strangers[match_names(strangers, catalog.left_out) < 0]
    owner = f"the {split} set" if split in SPLITS else "the data"
    check_rows(file, catalog.ids[wanted & (found < 0)], extra, owner)
    notes += _row_notes(roles, wanted, found >= 0, bool(finished))

    thresholds = None
    if validation:
        other = read_predictions(Path(validation).expanduser())
        other = tree.of_predictions(_for_task(other, finest, options.classes)[0], catalog.classes)
        thresholds = _thresholds_from(other, catalog, wanted, sensitivity)
    prior = None
    if finished and (order := _class_order(catalog, learnt.names)) is not None:
        prior = (finished.metrics["class_prior"] @ learnt.matrix)[order]
        # One fold's validation images are another's test images.
        overlaps = bool(own) and finished.metrics.get("out_of_fold") == "test"
        if not validation and not overlaps and "validation" in finished.scores:
            rows, values = finished.predictions("validation")
            labels = order.argsort()[learnt.of_class[finished.catalog.labels[rows]]]
            values = (values @ learnt.matrix)[:, order]
            thresholds = choose_thresholds(labels, values, catalog.classes, sensitivity)

    scores = assess(
        catalog.take(np.flatnonzero(wanted)),
        probabilities[found[wanted]],
        class_prior=prior,
        thresholds=thresholds,
        sensitivity=sensitivity,
    )
    scores["notes"] += notes
    scores["leaky"] = bool(
        finished and (finished.metrics["leaky"] or (roles[wanted] == "train").any())
    )
    return scores


def _own_split(path: Path, run: FinishedRun | None) -> str:
    """The split whose predictions `path` is, if the run wrote it. With folds, a copy counts."""
    if run is None:
        return ""
    if "folds" in run.metrics:
        return next(
            (s for s in run.scores if filecmp.cmp(run.predictions_file(s), path, False)), ""
        )
    return next((s for s in HELD_OUT if run.predictions_file(s).resolve() == path.resolve()), "")


def _level(number: int, taxonomy: str, catalog: Catalog, run: FinishedRun | None) -> Level:
    if not taxonomy and run and "tree" in run.metrics:
        return Level(number, AUTO, [list(map(tuple, run.metrics["tree"])), catalog.lineages])
    return Level(number, taxonomy, [catalog.lineages])


def _read_labels(
    sources: list[str], reading: dict[str, str], run: FinishedRun | None
) -> tuple[Catalog, ReadOptions]:
    """As much of the run's way of reading carries over as fits this source."""
    given = {name: value for name, value in reading.items() if value}
    attempts = []
    if run and sources:
        used = run.read_options
        attempts = [replace(used, image_folder=""), ReadOptions(classes=used.classes)]
    elif run:
        sources = [str(run.folder / "split.csv")]
    elif not sources:
        raise UserError("there are no labels to score against. Add --data=SOURCE.")
    for attempt in dict.fromkeys(attempts):
        if attempt != ReadOptions():
            with suppress(UserError):
                options = replace(attempt, **given)
                return read_catalog(sources, options, need_images=False), options
    return read_catalog(sources, ReadOptions(**given), need_images=False), ReadOptions(**given)


def _with_files(catalog: Catalog, sources: list[str], options: ReadOptions) -> Catalog:
    """Images are not needed, but where they are at hand they show a renamed training image."""
    files = dict(zip(catalog.ids.tolist(), catalog.files, strict=True))
    for source in sources:
        if Path(source).expanduser().exists() and None in files.values():
            with suppress(UserError):
                files |= dict(zip(*list_images(source, options), strict=True))
    return replace(catalog, files=np.fromiter(map(files.get, catalog.ids), object))


def _for_task(file: Predictions, catalog: Catalog, choice: str) -> tuple[Predictions, list[str]]:
    """Reshapes columns that answer the source's question in another, unambiguous form."""
    have, want = set(map(class_key, file.classes)), set(map(class_key, catalog.classes))
    values = file.probabilities
    if have == _ISIC_2017 and want == _ISIC_2017 | {"nevus"}:
        rest = np.maximum(1 - values.sum(axis=1), 0)
        file = replace(file, classes=(*file.classes, "nevus"), probabilities=np.c_[values, rest])
        return file, ["As in ISIC 2017, nevus has the probability that the other two leave."]
    if have == {"target"} and want in ({"0", "1"}, {"benign", "malignant"}):
        file = replace(file, classes=catalog.classes, probabilities=np.c_[1 - values, values])
        return file, [f"As in ISIC 2020, `target` is the probability of {catalog.classes[1]}."]
    if choice and have != want:
        task = choose_classes(choice, file.classes)
        names = tuple(dict.fromkeys(filter(None, task.values())))
        if set(map(class_key, names)) == want:
            merged = values @ np.array(
                [[task[old] == new for new in names] for old in file.classes]
            )
            merged /= np.maximum(merged.sum(axis=1, keepdims=True), 1e-300)
            file = replace(file, classes=names, probabilities=merged)
            return file, ["The file's columns were merged or dropped as --classes says."]
    return file, []


def _with_absent_classes(catalog: Catalog, file: Predictions, learnt: Sequence[str]) -> Catalog:
    """A class of the model, or an empty column of the table, is no mistake in the file."""
    known = set(map(class_key, (*catalog.empty_classes, *learnt)))
    known -= set(map(class_key, catalog.classes))
    absent = tuple(name for name in file.classes if class_key(name) in known)
    return replace(catalog, classes=catalog.classes + absent)


def _as_seen_by(
    run: FinishedRun, catalog: Catalog, own: str
) -> tuple[Catalog, Shaped[np.ndarray, " images"]]:
    """The catalog with the run's groups joined in, and each image's split in the run, or ""."""
    rows = run.find(catalog.ids, () if own else catalog.files)
    known = rows >= 0
    roles = np.where(known, run.roles[rows], "")
    if own:
        roles = np.where(np.isin(rows, run.rows(own)), own, roles)
        return replace(
            catalog, groups=np.where(known, run.catalog.groups[rows], catalog.ids)
        ), roles
    if run.seen_by_members.rows:
        digests = [None if file is None else file_digest(file) for file in catalog.files]
        seen = run.seen_by_members.roles(catalog.ids, digests)
        roles = np.where((seen == "train") | (roles == ""), seen, roles)
    links = sharing([run.catalog.groups[row]] if row >= 0 else [] for row in rows)
    groups = np.array(join(catalog.ids.tolist(), chain(links, sharing(zip(catalog.groups)))))
    # Another picture of a lesion that the model trained on is not new to it.
    roles = np.where(~known & np.isin(groups, groups[roles == "train"]), "train", roles)
    # These were left out of training because they leak, which does not make them test images.
    if (roles == "train").any() and (roles[catalog.splits == "test"] == "test").any():
        roles = np.where(~known & (catalog.splits == "train"), "train", roles)
    return replace(catalog, groups=groups), roles


def _split_of(roles: np.ndarray) -> str:
    """The held-out split that all of a file's rows lie in, if there is one."""
    return next((name for name in HELD_OUT if set(roles.tolist()) == {name}), "")


def _wanted(roles: np.ndarray, split: str, from_run: bool) -> Bool[np.ndarray, " images"]:
    if split in SPLITS:
        if split not in roles:
            raise UserError(f"no image of the data is in a {split} set. Check --data and --split.")
        return roles == split
    if split == "all" or not from_run:
        return np.ones(len(roles), bool)
    wanted = np.isin(roles, ("test", ""))
    if not wanted.any():
        raise UserError(
            "the run trained or validated on every image of the data, going by their names and "
            "contents. Score new images, or add --split=all for a result that is marked as leaky."
        )
    return wanted


def _row_notes(
    roles: np.ndarray, wanted: np.ndarray, given: np.ndarray, from_run: bool
) -> list[str]:
    def counted(rows: np.ndarray) -> str:
        counts = {name: int((rows & (roles == name)).sum()) for name in (*SPLITS, "")}
        return ", ".join(f"{n:,} {name or 'other'}" for name, n in counts.items() if n)

    whose = "the run's" if from_run else "the source's"
    notes = []
    if (given & ~wanted).any():
        notes.append(f"Rows left out, by {whose} split: {counted(given & ~wanted)}.")
    if (wanted & (roles == "train")).any():
        notes.append(
            f"Training images are among those scored. By {whose} split: {counted(wanted)}."
        )
    elif from_run and (wanted & (roles == "validation")).any():
        notes.append("Validation images chose the model and its thresholds, so they flatter it.")
    if not from_run:
        notes.append("Without --run, nothing tells whether the model trained on these images.")
    return notes


def _class_order(catalog: Catalog, learnt: Sequence[str]) -> Int[np.ndarray, " classes"] | None:
    """Each class's place among the run's, if both have the same ones."""
    order = match_names(catalog.classes, learnt, (str, class_key))
    return order if sorted(order) == list(range(len(learnt))) else None


def _thresholds_from(
    file: Predictions, catalog: Catalog, scored: np.ndarray, sensitivity: float
) -> dict[str, float]:
    rows = match_names(file.ids, catalog.ids)
    if (rows < 0).any():
        unknown = some(np.array(file.ids)[rows < 0])
        raise UserError(f"{file.path}: the data has no label for {unknown}. Add it with --data.")
    if scored[rows].any():
        both = some(catalog.ids[rows[scored[rows]]])
        raise UserError(f"{file.path} must hold other images than those scored, but has {both}.")
    values: Float[np.ndarray, "images classes"] = file.columns(catalog.classes, "the data")
    return choose_thresholds(catalog.labels[rows], values, catalog.classes, sensitivity)
