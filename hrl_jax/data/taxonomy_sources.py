"""Where a tree comes from: a user's table, an ISIC Archive export, or the built-in one."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hrl_jax.console import say
from hrl_jax.data.classes import class_key, plain_key
from hrl_jax.data.tables import Table, parse_number, read_table
from hrl_jax.data.taxonomy import Lineage, Tree, named_nodes
from hrl_jax.errors import UserError, some

AUTO, BUILT_IN = "auto", "isic"

# ISIC 2018's AKIEC includes carcinoma in situ, so it stands under malignant.
_ISIC = {
    ("benign", "benign melanocytic"): ("nevus",),
    ("benign", "benign epidermal"): (
        *("benign keratosis", "seborrheic keratosis", "keratosis"),
        *("solar lentigo", "lichenoid keratosis"),
    ),
    ("benign", "benign dermal"): ("dermatofibroma", "vascular lesion"),
    ("malignant", "malignant melanocytic"): ("melanoma",),
    ("malignant", "malignant epidermal"): (
        *("basal cell carcinoma", "squamous cell carcinoma", "actinic keratosis"),
    ),
}
_ARCHIVE_COLUMNS = tuple(f"diagnosis_{level}" for level in range(1, 6))


def find_tree(source: str, classes: Sequence[str], *own: Sequence[Lineage]) -> Tree:
    """The classes' lineages in the tree that `source` names, or none for "".

    `isic` is the first that knows most classes, of the data's `own` trees and the built-in one.
    `auto` is the same, but admits classes that are not in it.
    """
    if not source:
        return ()
    built_in = [(*above, name) for above, names in _ISIC.items() for name in names]
    trees = [*own, built_in] if source in (AUTO, BUILT_IN) else [read_lineages(source)]
    each = ([_locate(name, nodes, source) for name in classes] for nodes in map(named_nodes, trees))
    found = min(each, key=lambda lineages: lineages.count(()))
    if missing := [name for name, node in zip(classes, found, strict=True) if not node]:
        if source != AUTO:
            raise UserError(
                f"the taxonomy {source} has no class {some(missing, 10)}. Give --taxonomy a table "
                "with a column a level and a row for each class."
            )
        say(f"Note: the tree lacks {some(missing)}, so each stands alone at its top level.")
    # Two classes may be spellings of one node, so each keeps its own name.
    return tuple((*node[:-1], name) for name, node in zip(classes, found, strict=True))


def archive_lineages(table: Table, finest: str = "") -> list[Lineage]:
    """Each row's diagnoses in an ISIC Archive export, down to the column `finest`."""
    names = [own for name in _ARCHIVE_COLUMNS if (own := table.find(name))]
    return _rows(table, names[: names.index(finest) + 1] if finest in names else names)


def read_lineages(source: str) -> list[Lineage]:
    """From a table with a column a level, or with a column `parent`, or an ISIC Archive export."""
    if not Path(source).expanduser().is_file():
        raise UserError(f"there is no taxonomy file {source}. Give a table, {BUILT_IN} or {AUTO}.")
    table = read_table(source, ("parent", _ARCHIVE_COLUMNS[0]))
    if table.find(_ARCHIVE_COLUMNS[0]):
        return archive_lineages(table)
    names = [name for name in table.header if not _holds_counts(table, name)]
    if len(names) < 2:
        raise UserError(
            f"{table.path} is no taxonomy. It needs a header, and a column for each level, such as "
            "benign,melanocytic,nevus; or two columns, `name` and `parent`."
        )
    if parent := table.find("parent"):
        return _from_parents(table, next(name for name in names if name != parent), parent)
    first, last = set(table.column(names[0])), set(table.column(names[-1]))
    is_finest_first = len(first) > len(last) and "" not in last
    return _rows(table, names[::-1] if is_finest_first else names)


def _holds_counts(table: Table, name: str) -> bool:
    """Unlike classes that are numbered, which a column's name gives away."""
    is_numeric = all(parse_number(cell) is not None for cell in table.column(name) if cell)
    return is_numeric and plain_key(name) not in ("label", "class", "name", "target", "parent")


def _rows(table: Table, names: Sequence[str]) -> list[Lineage]:
    spelt: dict[str, str] = {}  # `Benign` and `benign ` are one node.
    return [
        tuple(spelt.setdefault(plain_key(cell), cell) for cell in row if cell)
        for row in zip(*map(table.column, names), strict=True)
    ]


def _from_parents(table: Table, child: str, parent: str) -> list[Lineage]:
    parents = defaultdict(set)
    for name, *above in filter(None, _rows(table, [child, parent])):
        parents[name].update(above)
    if torn := [name for name, above in parents.items() if len(above) > 1]:
        raise UserError(f"{table.path} gives {some(torn)} two parents. Keep one row for each.")
    lineages = []
    for name in parents:
        lineage = [name]
        while parents.get(lineage[0]):
            if parents[lineage[0]] <= set(lineage):
                raise UserError(
                    f"{table.path}: {lineage[0]} is its own ancestor. Break the circle."
                )
            lineage = [*parents[lineage[0]], *lineage]
        lineages.append(tuple(lineage))
    return lineages


def _locate(name: str, nodes: dict[str, list[Lineage]], source: str) -> Lineage:
    """A name that a child repeats means the child."""
    for spell in (plain_key, class_key):
        found = [node for own in nodes if spell(own) == spell(name) for node in nodes[own]]
        if found:
            deepest = max(found, key=len)
            if others := [node for node in found if node != deepest[: len(node)]]:
                places = " and ".join(" > ".join(node) for node in (deepest, others[0]))
                raise UserError(f"the taxonomy {source} has {name} twice: {places}. Keep one.")
            return deepest
    return ()
