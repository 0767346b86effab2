import zipfile

import numpy as np
import pytest

from hrl_jax.data import listing
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import list_images, read_catalog
from hrl_jax.data.store import open_store
from hrl_jax.errors import UserError
from tests.data.builders import groups_of, labels_of, make, splits_of, zipped

A, B, C, D = (f"ISIC_000000{n}" for n in range(1, 5))
HAM = (
    "lesion_id,image_id,dx,dx_type,sex\n"
    f"L1,{B},mel,histo,male\n"
    f"L1,{A},mel,histo,male\n"
    f"L2,{C},nv,histo,unknown\n"
)
HEADER_2017 = "image_id,melanoma,seborrheic_keratosis"
ISIC_2017 = {
    "ISIC-2017_Training_Part3_GroundTruth.csv": f"{HEADER_2017}\n{A},1.0,0.0\n{B},0.0,0.0\n",
    "ISIC-2017_Validation_Part3_GroundTruth.csv": f"{HEADER_2017}\n{C},0.0,1.0\n",
    "ISIC-2017_Test_v2_Part3_GroundTruth.csv": f"{HEADER_2017}\n{D},0.0,0.0\n",
}
HEADER_2019 = "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK"


def read(root, images="a.jpg b.jpg c.jpg", table=None, **options):
    make(root, images, {"labels.csv": table} if table else None)
    return read_catalog([root], ReadOptions(**options))


@pytest.mark.parametrize(
    "table", ["HAM10000_metadata.csv", "HAM10000_metadata.tab", "HAM10000_metadata"]
)
def test_ham10000_as_kaggle_and_dataverse_serve_it(tmp_path, table):
    images = (
        f"HAM10000_images_part_1/{A}.jpg "
        f"HAM10000_images_part_1/{B}.jpg "
        f"HAM10000_images_part_2/{C}.jpg"
    )
    text = HAM.replace(",", "\t") if table.endswith("tab") else HAM
    make(
        tmp_path,
        f"{images} {images.replace('HAM', 'ham')}",
        {table: text, "hmnist_8_8_L.csv": "pixel0,label\n3,1\n"},
    )
    catalog = read_catalog([tmp_path])
    assert catalog.layout.startswith("HAM10000")
    assert labels_of(catalog) == {A: "mel", B: "mel", C: "nv"}
    assert groups_of(catalog) == [[A, B]]
    assert catalog.attributes["sex"].tolist() == ["male", "male", ""]
    assert [file.stem for file in catalog.files] == [A, B, C]


def test_image_parts_without_their_table_are_not_taken_for_classes(tmp_path):
    with pytest.raises(UserError, match="has no labels"):
        read(tmp_path, "HAM10000_images_part_1/a.jpg HAM10000_images_part_2/b.jpg")


def test_isic_2017_keeps_its_splits_and_calls_the_rest_nevus(tmp_path):
    images = " ".join(f"Data/{name}.jpg Data/{name}_superpixels.png" for name in (A, B, C, D))
    metadata = {"Data/ISIC-2017_Training_Data_metadata.csv": f"image_id,age_approximate\n{A},55\n"}
    catalog = read_catalog([make(tmp_path, images, ISIC_2017 | metadata)])
    assert labels_of(catalog) == {A: "melanoma", B: "nevus", C: "seborrheic_keratosis", D: "nevus"}
    assert splits_of(catalog) == {A: "train", B: "train", C: "validation", D: "test"}
    assert catalog.attributes["age"].tolist() == ["55", "", "", ""]
    assert not catalog.notes


def test_isic_2018_is_read_from_its_zips_unpacked_or_not(tmp_path):
    header = "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC"
    truth = f"{header}\n{A},1,0,0,0,0,0,0\n{B},0,1,0,0,0,0,0\n"
    files = {
        "ISIC2018_Task3_Training_Input.zip": zipped(
            f"in/{A}.jpg in/{B}.jpg", {"in/LICENSE.txt": "x"}
        ),
        "ISIC2018_Task3_Training_GroundTruth.zip": zipped(
            "", {"gt/Training_GroundTruth.csv": truth}
        ),
        "ISIC2018_Task3_Training_LesionGroupings.csv": (
            f"image,lesion_id,diagnosis_confirm_type\n{A},L,x\n{B},L,y\n"
        ),
    }
    (tmp_path / "all.zip").write_bytes(zipped("", files))
    half = make(tmp_path / "half", f"in/{A}.jpg in/{B}.jpg", files)
    catalogs = [
        read_catalog(source)
        for source in (make(tmp_path / "zips", "", files), tmp_path / "all.zip", half)
    ]
    for catalog in catalogs:
        assert labels_of(catalog) == {A: "MEL", B: "NV"}
        assert groups_of(catalog) == [[A, B]]
        assert set(catalog.splits) == {""}
    assert len({open_store(catalog.files, 8).key for catalog in catalogs}) == 1


def test_isic_2019_weights_are_no_classes(tmp_path):
    table = (
        f"{HEADER_2019},score_weight,validation_weight\n"
        f"{A},0,0,0,1,0,0,0,0,0,1.0,0.0\n"
        f"{B}_downsampled,0,0,0,0,0,0,0,0,1,0.0,1.0\n"
    )
    catalog = read(tmp_path, f"{A}.jpg {B}_downsampled.jpg", table)
    assert labels_of(catalog) == {A: "AK", f"{B}_downsampled": "UNK"}
    assert catalog.attributes["score_weight"].tolist() == ["1", "0"]


def test_isic_2020_joins_patients_and_listed_duplicates(tmp_path):
    rows = (
        f"{A},P1,unknown,benign,0\n"
        f"{B},P1,unknown,benign,0\n"
        f"{C},P2,melanoma,malignant,1\n"
        f"{D},P3,nevus,benign,0\n"
    )
    tables = {
        "ISIC_2020_Training_GroundTruth.csv": (
            f"image_name,patient_id,diagnosis,benign_malignant,target\n{rows}"
        ),
        "ISIC_2020_Training_Duplicates.csv": f"image_name_1,image_name_2\n{B},{C}\n",
        "sample_submission.csv": "image_name,target\nISIC_9999999,0\n",
    }
    make(tmp_path, " ".join(f"train/{name}.jpg" for name in (A, B, C, D)), tables)
    for source in (tmp_path, tmp_path / "ISIC_2020_Training_GroundTruth.csv"):
        catalog = read_catalog(source)
        assert labels_of(catalog) == {A: "0", B: "0", C: "1", D: "0"}
        assert groups_of(catalog) == [[A, B, C]]


@pytest.mark.parametrize(
    ("source", "images", "classes", "groups", "label", "count"),
    [
        ("ham10000", 10015, 7, 7470, "mel", 1113),
        ("isic2017", 2750, 3, 2750, "melanoma", 374 + 30 + 117),
        ("tables/ISIC2018_Task3_Training_GroundTruth.csv", 10015, 7, 7470, "DF", 115),
        ("tables/ISIC_2019_Training_GroundTruth.csv", 25331, 8, 11847 + 2084, "SCC", 628),
        ("tables/ISIC_2020_Training_GroundTruth_v2.csv", 33126, 2, 2056, "1", 584),
        ("tables/PAD-UFES-20_metadata.csv", 2298, 6, 1373, "MEL", 52),
    ],
)
def test_real_tables_give_their_published_counts(
    real_data, source, images, classes, groups, label, count
):
    catalog = read_catalog(real_data / source, need_images="/" not in source)
    assert (len(catalog), len(catalog.classes), len(set(catalog.groups))) == (
        images,
        classes,
        groups,
    )
    assert np.sum(catalog.labels == catalog.classes.index(label)) == count


def test_an_archive_export_gives_any_level_and_counts_blank_labels(tmp_path):
    table = (
        "isic_id,diagnosis,diagnosis_1,diagnosis_3,patient_id\n"
        f"{A},x,Benign,Nevus,\n"
        f"{B},x,Benign,,\n"
        f"{C},y,Malignant,Melanoma,\n"
    )
    images = f"{A}.jpg {B}.jpg {C}.jpg"
    assert read(tmp_path, images, table).classes == ("Benign", "Malignant")
    catalog = read(tmp_path, images, table, label="diagnosis_3")
    assert labels_of(catalog) == {A: "Nevus", C: "Melanoma"}
    assert (catalog.left_out, groups_of(catalog)) == ((B,), [])
    assert "1 images have no label" in catalog.notes[0]


def test_a_folder_a_class_ignores_what_is_no_image(tmp_path):
    clutter = dict.fromkeys(
        [".DS_Store", "nv/Thumbs.db", "nv/._1.jpg", "__MACOSX/nv/1.jpg", "nv/notes.txt"], "x"
    )
    run = {
        "run/config.json": "{}",
        "run/split.csv": "image,label\nmel/1.jpg,z\n",
        "classes.csv": "id,label\n0,mel\n",
    }
    make(tmp_path, "mel/1.jpg nv/1.jpg nv/more/2.JPG", clutter | run)
    (tmp_path / "nv/loop").symlink_to(tmp_path)
    assert labels_of(read_catalog(tmp_path)) == {
        "mel/1.jpg": "mel",
        "nv/1.jpg": "nv",
        "nv/more/2.JPG": "nv",
    }


@pytest.mark.parametrize(
    "pattern", ["{split}/{label}", "{label}/{split}", "top/data/{split}_dir/{label}"]
)
def test_split_folders_are_honoured(tmp_path, pattern):
    paths = {
        pattern.format(split=folder, label=label) + "/1.jpg": (name, split)
        for folder, split in [("Train", "train"), ("val", "validation"), ("test", "test")]
        for label, name in [
            ("Melanoma" if split == "test" else "melanoma", "melanoma"),
            ("nv", "nv"),
        ]
    }
    (tmp_path / "set.zip").write_bytes(zipped(" ".join(paths)))
    catalog = read_catalog(tmp_path / "set.zip")
    assert labels_of(catalog) == {path: label for path, (label, _) in paths.items()}
    assert splits_of(catalog) == {path: split for path, (_, split) in paths.items()}


def test_patient_folders_and_copies_that_keep_an_isic_id_are_groups(tmp_path):
    images = f"mel/patient_1/a.jpg nv/patient_1/b.jpg nv/{A}.jpg nv/aug_{A}_3.jpg nv/c.jpg"
    assert groups_of(read(tmp_path, images)) == [
        ["mel/patient_1/a.jpg", "nv/patient_1/b.jpg"],
        [f"nv/{A}.jpg", f"nv/aug_{A}_3.jpg"],
    ]


def test_own_table_keeps_zeros_and_na_and_merges_spellings(tmp_path):
    table = (
        "File Name,Diagnosis,Split\n"
        "007,Melanoma,Train\n"
        "8,melanoma ,val\n"
        "009,NA,TEST\n"
        "010,None,\n"
        "011,Melanoma,\n"
    )
    catalog = read(tmp_path, "x/007.png x/008.png x/009.png x/010.png x/011.png", table)
    assert labels_of(catalog) == {
        "007": "Melanoma",
        "8": "Melanoma",
        "009": "NA",
        "010": "None",
        "011": "Melanoma",
    }
    assert splits_of(catalog) == {
        "007": "train",
        "8": "validation",
        "009": "test",
        "010": "",
        "011": "",
    }


def test_failed_formulas_are_blanks_and_typed_subgroups_have_one_spelling(tmp_path):
    table = (
        "image,label,patient,sex,age,site\n"
        "a,0,#REF!,F,#DIV/0!,Upper_back\n"
        "b,1,#REF!,Female.,45.0,upper  back\n"
        "c,NaN,P1,m,50,face\n"
    )
    catalog = read(tmp_path, table=table)
    assert labels_of(catalog) == {"a": "0", "b": "1"}
    assert not groups_of(catalog)
    assert {name: values.tolist() for name, values in catalog.attributes.items()} == {
        "sex": ["female", "female"],
        "age": ["", "45"],
        "site": ["upper back", "upper back"],
    }


def test_row_order_changes_nothing(tmp_path):
    rows = ["a,x,P1", "b,Y,P2", "c,y,P1"]
    first, second = (
        read(tmp_path, table="\n".join(["image,label,patient", *order]))
        for order in (rows, rows[::-1])
    )
    assert (first.classes, labels_of(first)) == (second.classes, labels_of(second))
    assert first.groups.tolist() == second.groups.tolist() == ["a", "b", "a"]


def test_groupings_join_even_through_an_unlabelled_row(tmp_path):
    table = "image,label,patient_id,lesion_id\na,x,P1,\nb,,p1,L1\nc,y,,L1\nd,y,NA,\ne,y,NA,\n"
    assert groups_of(read(tmp_path, "a.jpg c.jpg d.jpg e.jpg", table)) == [["a", "c"]]


def test_lesions_numbered_within_patients_do_not_join_patients(tmp_path):
    table = "image,label,patient,lesion\na,x,P1,1\nb,y,P2,1\nc,y,P3,1\n"
    assert groups_of(read(tmp_path, table=table)) == []


def test_flags_name_unusual_columns(tmp_path):
    table = "shot,finding,opinion,visit,group\na,x,p,1,g\nb,y,p,1,g\nc,y,q,2,g\n"
    catalog = read(tmp_path, table=table, label="Finding", group_columns="visit")
    assert labels_of(catalog) == {"a": "x", "b": "y", "c": "y"}
    assert groups_of(catalog) == [["a", "b"]]
    assert groups_of(read(tmp_path, table=table, label="finding", group_columns="none")) == []


def test_own_one_hot_columns_and_a_choice_of_task(tmp_path):
    table = "image,cat,dog,eel\na,1,0,0\nb,0,1,0\nc,0,0,1\nd,0,0,0\n"
    assert labels_of(read(tmp_path, table=table)) == {"a": "cat", "b": "dog", "c": "eel"}
    assert labels_of(read(tmp_path, table=table, classes="pet=cat+dog,*")) == {
        "a": "pet",
        "b": "pet",
        "c": "eel",
    }


def test_paths_in_a_table_may_be_relative_foreign_or_elsewhere(tmp_path):
    make(tmp_path, "pics/a.jpg t/x/b.jpg t/y/b.jpg t/c.jpg")
    table = "path,label\n../pics/a.jpg,p\nx\\b.jpg,p\ny/b.jpg,q\nC:\\old\\c.jpg,q\n"
    catalog = read_catalog(make(tmp_path, "", {"t/l.csv": table}) / "t/l.csv")
    found = [file.relative_to(tmp_path).as_posix() for file in catalog.files]
    assert found == ["pics/a.jpg", "t/c.jpg", "t/x/b.jpg", "t/y/b.jpg"]
    make(
        tmp_path, "", {"run/split.csv": "image,label,group,split\nx/b.jpg,p,g,train\nc,q,g,test\n"}
    )
    catalog = read_catalog(
        tmp_path / "run/split.csv", ReadOptions(image_folder=str(tmp_path / "t"))
    )
    assert (groups_of(catalog), catalog.splits.tolist()) == ([["c", "x/b.jpg"]], ["test", "train"])


def test_train_and_test_tables_may_reuse_names(tmp_path):
    tables = {"train.csv": "image,label\n1,x\n2,y\n", "test.csv": "image,label\n1,y\n"}
    catalog = read_catalog(make(tmp_path, "train/1.jpg train/2.jpg test/1.jpg", tables))
    assert labels_of(catalog) == {"1": "y", "2": "y", "train/1": "x"}
    assert [file.parent.name for file in catalog.files] == catalog.splits.tolist()
    assert groups_of(catalog) == []
    assert labels_of(read_catalog(tmp_path, need_images=False)) == labels_of(catalog)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("image,label\na,x\nzz,y\n", {}, r"labels.csv, row 3: no image named zz under"),
        ("image,label\nm/a.jpg,x\nm/b.jpg,y\n", {}, "row 3: no image named m/b.jpg"),
        ("image,label\na,x\nb,y\na.jpg,y\n", {}, "rows 2, 4: one image has two labels"),
        ("image,MEL,NV\na,1,0\nb,1,1\nc,0,1\n", {}, "row 3: .* one 1 a row"),
        ("image,label\na,x\n,y\n", {}, "row 3: image is blank"),
        ("image,label,split\na,x,train\nb,y,tset\n", {}, "row 3: split is 'tset'"),
        ("image,label,diagnosis\na,x,p\nb,y,p\n", {}, "--label from: label, diagnosis"),
        ("image,mine,yours\na,x,p\nb,y,p\n", {}, "--label from: mine, yours"),
        ("image,label\na,x\n", {"label": "lable"}, "--label: .* Did you mean label"),
        ("image,label\na,x\n", {"image_column": "foto"}, "--image_column: .*'foto'"),
        ("image,label,visit\na,x,1\n", {"group_columns": "vist"}, "--group_columns: .*'vist'"),
        ("derm,clinic,label\na.jpg,b.jpg,x\n", {}, "--image_column from: derm, clinic"),
        ("a.jpg,x\nb.jpg,y\n", {}, "no header"),
        ("image,label\ntwin,x\n", {}, "several files have that name"),
    ],
)
def test_a_faulty_table_is_refused_with_its_rows_or_candidates(tmp_path, table, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "m/a.jpg b.jpg c.jpg twin.jpg twin.png", table, **options)


def test_a_table_beside_class_folders_adds_groups_or_asks(tmp_path):
    images = "x/a.jpg y/b.jpg"
    assert groups_of(read(tmp_path, images, "image,patient\na,P\nb.jpg,P\n")) == [
        ["x/a.jpg", "y/b.jpg"]
    ]
    with pytest.raises(UserError, match="--label from: folder, colour"):
        read(tmp_path, images, "image,colour\na,red\nb,blue\n")
    assert read(tmp_path, images, label="folder").classes == ("x", "y")


def test_a_missing_source_suggests_its_neighbour(tmp_path):
    make(tmp_path, "lesions/a.jpg")
    with pytest.raises(UserError, match=r"no file or folder .* Did you mean .*lesions"):
        read_catalog(tmp_path / "lesons")


def test_sources_combine_with_shared_images_once_and_test_images_linked(tmp_path):
    rows = (
        f"{A},1,0,0,0,0,0,0,0,0\n"
        f"{D}_downsampled,0,1,0,0,0,0,0,0,0\n"
        "ISIC_0000009,0,0,0,0,1,0,0,0,0\n"
    )
    new = make(
        tmp_path / "new",
        f"{A}.jpg {D}_downsampled.jpg ISIC_0000009.jpg",
        {"gt.csv": f"{HEADER_2019}\n{rows}"},
    )
    old = make(tmp_path / "old", f"{A}.jpg {B}.jpg {C}.jpg {D}.jpg", ISIC_2017)
    catalog = read_catalog([new, old])
    assert catalog.classes == ("BKL", "MEL", "NV")
    assert catalog.ids.tolist() == [A, B, C, D, f"{D}_downsampled", "ISIC_0000009"]
    assert groups_of(catalog) == [[D, f"{D}_downsampled"]]
    assert catalog.attributes["source"].tolist() == ["new", "old", "old", "old", "new", "new"]


def test_a_test_source_is_the_whole_test_set_and_keeps_its_ids(tmp_path):
    main = make(tmp_path / "main", "train/mel/1.jpg train/nv/1.jpg test/nv/2.jpg")
    other = make(tmp_path / "other", "train/mel/1.jpg")
    catalog = read_catalog([main], test_sources=[other])
    assert splits_of(catalog) == {
        "main/train/mel/1.jpg": "train",
        "train/mel/1.jpg": "test",
        "train/nv/1.jpg": "train",
    }


def test_a_label_flag_applies_to_the_sources_that_have_the_column(tmp_path):
    own = make(tmp_path / "own", "a.jpg", {"t.csv": "image,first,second\na,Melanoma,x\n"})
    catalog = read_catalog(
        [make(tmp_path / "f", "mel/1.jpg nv/2.jpg"), own], ReadOptions(label="first")
    )
    assert labels_of(catalog) == {"a": "mel", "mel/1.jpg": "mel", "nv/2.jpg": "nv"}


def test_images_are_listed_with_the_catalog_ids_even_where_labels_are_unclear(tmp_path):
    make(tmp_path / "t", "x/a.jpg x/b.jpg", {"t.csv": "image,label,dx\nb,,p\na,y,p\n"})
    make(tmp_path / "bare", "b.png sub/a.jpg", {"old.csv": "image,mel,nv\nb.png,0.2,0.8\n"})
    assert list_images(tmp_path / "t")[0].tolist() == ["a", "b"]
    assert list_images(tmp_path / "bare")[0].tolist() == ["b.png", "sub/a.jpg"]
    ids, files = list_images(tmp_path / "bare/b.png")
    assert (ids.tolist(), files.tolist()) == (["b.png"], [tmp_path / "bare/b.png"])


def test_the_synthetic_set_says_so_and_has_lesions_seen_twice():
    catalog = read_catalog(["synthetic"])
    assert "synthetic" in catalog.layout
    assert (len(catalog), len(catalog.classes), len(groups_of(catalog))) == (240, 3, 40)
    assert list_images("synthetic")[0].tolist() == catalog.ids.tolist()


def test_a_zip_with_a_path_outside_itself_is_refused(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped("x/1.jpg y/../../2.jpg"))
    with pytest.raises(UserError, match="outside the zip"):
        read_catalog(tmp_path / "a.zip")


def test_a_zip_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_MEMBER_BYTES", 10**5)
    (tmp_path / "a.zip").write_bytes(zipped("x/1.jpg", {"y/2.jpg": bytes(2 * 10**6)}))
    with pytest.raises(UserError, match="unpacks to"):
        read_catalog(tmp_path / "a.zip")


def test_a_damaged_zip_is_named(tmp_path):
    data = zipped("x/1.jpg y/2.jpg")
    (tmp_path / "cut.zip").write_bytes(data[:-30])
    with pytest.raises(UserError, match="not a whole zip"):
        read_catalog(tmp_path / "cut.zip")
    (tmp_path / "a.zip").write_bytes(data[:200] + bytes(20) + data[220:])
    assert zipfile.is_zipfile(tmp_path / "a.zip")
    with pytest.raises(UserError, match=r"a\.zip/x/1\.jpg: the zip is damaged"):
        open_store(read_catalog(tmp_path / "a.zip").files, 8)


def test_images_in_a_zip_in_a_zip_keep_their_stamps_between_runs(tmp_path):
    (tmp_path / "all.zip").write_bytes(zipped("", {"inner.zip": zipped("x/1.jpg y/2.jpg")}))
    first, second = ([f.stamp for f in read_catalog(tmp_path / "all.zip").files] for _ in range(2))
    assert first == second
