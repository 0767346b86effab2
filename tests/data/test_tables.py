import csv
import random

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hrl_jax.data.tables import read_table, write_table
from hrl_jax.errors import UserError

CLEAN = 'image,label,p\n007,nævus,0.25\nb,"x, y",1.0\nc,NA,0.5\n'
SEMICOLONS = "image;label;p\n007;nævus;0,25\nb;x, y;1,0\nc;NA;0,5\n"
FORMS = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "windows-1252": CLEAN.encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "decomposed and padded": CLEAN.replace("007,", " 007 , ").encode(),
    "semicolons and decimal commas": SEMICOLONS.encode(),
    "separator line": f"sep=;\n{SEMICOLONS}".encode(),
    "title": f"Study 4, final\n\n{CLEAN}".encode(),
    "padded title": f"Export;;\nDate;2020-01-01;\n;;\n{SEMICOLONS};;\n".encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "index column": "".join(
        f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())
    ).encode(),
    "repeated header": CLEAN.replace("c,NA", "image,label,p\nc,NA").encode(),
}


def assert_clean(table):
    assert table.header == ("image", "label", "p")
    assert table.column("Image") == ["007", "b", "c"]
    assert table.column("label") == ["nævus", "x, y", "NA"]
    assert table.numbers("p") == [0.25, 1, 0.5]


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_like_the_clean_table(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(FORMS[form])
    assert_clean(read_table(tmp_path / "t.csv"))


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet()
    rows = [["image", "label", "p"], ["007", "nævus", 0.25], [], ["b", "x, y", 1], ["c", "NA", 0.5]]
    for row in [["Title"], [], *rows]:
        sheet.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert_clean(table)
    assert table.lines == [4, 6, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\xd0\xcf\x11\xe0\0\0\0\1\2", "not text"),
        (b"PK\x03\x04broken", "Save it again"),
        (b"image,p\na,0,5\nb,1\n", "row 2 has more cells"),
        (b'image,p\na,1\nb,"1\nc,0\nd,1\n', "row 3 opens a quote"),
        (b"image,p\na,1\n\nb,high\n", "row 4: p is 'high'"),
        (b"image,p\na,nan\n", "not a number"),
        (b"image,p,p\na,1,0\n", "two columns named 'p'"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(tmp_path / "t.csv").numbers("p")


def test_written_text_is_never_a_formula_and_reads_back(tmp_path):
    rng = random.Random(0)
    for _ in range(60):
        cells = [
            "".join(rng.choices("=+-@'\" ,;\taé1µ锭", k=rng.randrange(5))) + "x" for _ in range(8)
        ]
        write_table(tmp_path / "t.csv", ["image", cells[0]], ([cell, -1.5] for cell in cells))
        with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        assert not any(cell[0] in "=+-@\t" for cell in [*header, *(row[0] for row in rows)])
        assert {row[1] for row in rows} == {"-1.5"}
        table = read_table(tmp_path / "t.csv")
        assert (table.header[1], table.column("image")) == (cells[0], cells)


def test_utf_8_is_never_mistaken_for_another_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes("image,label\nxd锭æ–æy,1\nxy,1\nxy,1\n".encode())
    assert read_table(tmp_path / "t.csv").column("image")[0] == "xd锭æ–æy"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_table(tmp_path / "t.csv", ["image"], [["old"]])
    with pytest.raises(ZeroDivisionError):
        write_table(tmp_path / "t.csv", ["image"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["image\nold\n"]


CELLS = st.text("abcXYZ09 ,;|\t\"'=.-_/äéß", max_size=9).map(lambda text: f"x{text}x")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.lists(
        st.sampled_from([[], ["Study 4"], ["", "", ""], ["Export", "", ""]]), max_size=3
    ),
    blanks=st.sets(st.integers(0, 8)),
)
def test_any_cells_in_any_saved_form_read_back(
    tmp_path_factory, rows, delimiter, ending, encoding, quoting, above, blanks
):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([*above, ["Image ID", "label", "note"]])
        for index, row in enumerate(rows):
            writer.writerows([row, *[["", "", ""]] * (index in blanks)])
    table = read_table(path)
    assert (table.header, table.rows) == (("Image ID", "label", "note"), rows)
