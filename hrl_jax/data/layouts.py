"""The published label tables, each known by its columns."""

from dataclasses import dataclass

from hrl_jax.data.tables import Table, column_key


@dataclass(frozen=True)
class Layout:
    name: str
    image_column: str
    label_columns: tuple[str, ...]  # Several are one-hot.
    licence: str
    other_columns: tuple[str, ...] = ()  # Needed to tell it from a user's own table.
    all_zero_class: str = ""
    group_columns: str = ""


_ISIC_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
_ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
_VIENNA = "CC BY-NC 4.0; ViDIR Group, Medical University of Vienna"

LAYOUTS = {
    "ham10000": Layout(
        "HAM10000",
        "image_id",
        ("dx",),
        f"{_VIENNA} (Tschandl et al. 2018)",
        ("lesion_id", "dx_type"),
    ),
    "isic2017": Layout(
        "ISIC 2017",
        "image_id",
        ("melanoma", "seborrheic_keratosis"),
        "CC0; ISIC (Codella et al. 2018)",
        all_zero_class="nevus",
    ),
    "isic2018": Layout("ISIC 2018 task 3", "image", _ISIC_2018, f"{_VIENNA}; ISIC"),
    "isic2019": Layout(
        "ISIC 2019", "image", _ISIC_2019, f"{_VIENNA}; Hospital Clínic de Barcelona; ISIC"
    ),
    "isic2020": Layout(
        "ISIC 2020",
        "image_name",
        ("target",),
        "CC BY-NC 4.0; ISIC (Rotemberg et al. 2021)",
        ("patient_id", "benign_malignant"),
    ),
    "archive": Layout(
        "ISIC Archive export", "isic_id", ("diagnosis_1",), "each row of the table names its own"
    ),
    # Its lesion ids recur in unrelated patients.
    "pad": Layout(
        "PAD-UFES-20",
        "img_id",
        ("diagnostic",),
        "CC BY 4.0 (Pacheco et al. 2020)",
        ("patient_id", "biopsed"),
        group_columns="patient_id",
    ),
}


def recognise(table: Table) -> Layout | None:
    present = {column_key(name) for name in table.header}
    for layout in LAYOUTS.values():
        needed = (layout.image_column, *layout.label_columns, *layout.other_columns)
        # With a nevus column of its own, a table is ordinary one-hot.
        if set(map(column_key, needed)) <= present and layout.all_zero_class not in present:
            return layout
    return None
