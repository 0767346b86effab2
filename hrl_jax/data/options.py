"""What a user may say about a source. Imports nothing heavy, so that `--help` can read it."""

from dataclasses import dataclass, field


def _option(help_text: str) -> str:
    return field(default="", metadata={"help": help_text})


@dataclass(frozen=True)
class ReadOptions:
    label: str = _option(
        "The table's label column, several one-hot columns with commas between them, or `folder` "
        "for the folders' names. Needed only where it is ambiguous."
    )
    classes: str = _option(
        "Classes to keep, drop or merge: `mel,nv` keeps two, `-df` drops one, and "
        "`melanoma=mel,other=*` is melanoma against the rest."
    )
    image_column: str = _option("The table's column of image names, where it is ambiguous.")
    group_columns: str = _option(
        "The columns that mark a patient or a lesion, with commas between them; `folder` for the "
        "folder that an image lies in; or `none`. By default they are known by their names."
    )
    taxonomy: str = _option(
        "A tree of the classes: a table with a column a level, or `isic`, which is an ISIC Archive "
        "export's own diagnoses or else the built-in tree."
    )
    image_folder: str = _option("Where a table's images are, if not under the table's own folder.")
