"""A folder for each class, with or without train, validation and test folders."""

import re

from hrl_jax.data.entries import Entry, Part, split_named
from hrl_jax.data.listing import Listing, common_start

# How downloads divide their images. Taken for classes, they would train to a meaningless score.
_NOT_A_CLASS = re.compile(r"(.*[\W_])?(part[\W_]?\d+|images?|imgs?|masks?|input)", re.IGNORECASE)
_GROUP_FOLDER = re.compile(r"(patient|pat|subject|lesion|case)[\W_]*\d+", re.IGNORECASE)


def split_of_path(path: str) -> str:
    return next(filter(None, map(split_named, reversed(path.split("/")[:-1]))), "")


def read_folders(listing: Listing, group_columns: str = "") -> Part:
    """The class is the first folder in which the paths differ, split folders aside."""
    paths = {path.rpartition("/")[0]: path for path in listing.images}
    inner = {
        folder: [name for name in folder.split("/") if name and not split_named(name)]
        for folder in paths
    }
    # Folders that wrap everything, as a zip's top folder does, name no class. Nor does a stray
    # picture that lies in one of them make it a class.
    above = {tuple(names[:depth]) for names in inner.values() for depth in range(len(names))}
    deepest = [names for names in inner.values() if names and tuple(names) not in above]
    wrappers = len(common_start(deepest))
    depth = min(wrappers, max(map(len, deepest), default=1) - 1)
    labels = {folder: "".join(names[depth : depth + 1]) for folder, names in inner.items()}
    if all(_NOT_A_CLASS.fullmatch(label) for label in labels.values() if label):
        labels = dict.fromkeys(labels, "")
    splits = {folder: split_of_path(path) for folder, path in paths.items()}
    links = {
        folder: [
            ("folder", name.casefold())
            for name in names[depth + 1 :]
            if _GROUP_FOLDER.fullmatch(name)
        ][:1]
        for folder, names in inner.items()
    }
    if group_columns == "none":
        links = {folder: [] for folder in links}
    elif group_columns == "folder":
        links = {
            folder: [("folder", name) for name in names[depth + 1 :][-1:]]
            for folder, names in inner.items()
        }

    entries = []
    for path, file in listing.images.items():
        folder = path.rpartition("/")[0]
        entries.append(Entry(path, file, labels[folder], splits[folder], list(links[folder])))
    grouped_by = ["subfolders"] if any(links.values()) else []
    return Part(listing.root.resolve().stem, "a folder a class", entries, grouped_by=grouped_by)
