import json
import struct
import sys

import numpy as np
import pytest

from hrl_jax.cli.main import main
from hrl_jax.data import tfds_writer
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import read_catalog
from hrl_jax.data.splits import assign_splits
from hrl_jax.data.store import open_store
from hrl_jax.errors import UserError
from hrl_jax.spil import duplicates
from tests.data.builders import encode, groups_of, labels_of, make, picture, splits_of

tfds = pytest.importorskip("tensorflow_datasets")
NO_LINKS = np.zeros((0, 2), int)


def pixels(catalog):
    return open_store(catalog.files, 8).pixels


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def source(tmp_path):
    rows = [f"{n:03},{['mél', 'nv'][n // 12]},P{n // 2},{20 + n}" for n in range(24)]
    files = {
        f"{n:03}.png": encode(picture(n).convert(["RGB", "RGBA", "L"][n % 3])) for n in range(24)
    }
    return make(
        tmp_path / "My set", "", files | {"t.csv": "\n".join(["image,dx,patient,age", *rows])}
    )


@pytest.fixture
def written(source, data_dir, monkeypatch):
    monkeypatch.setattr(tfds_writer, "SHARD_BYTES", 10_000)
    catalog = assign_splits(read_catalog(source), NO_LINKS).catalog
    tfds_writer.write_dataset(catalog, tfds_writer.dataset_folder(data_dir, source.name))
    return catalog


def test_a_written_set_reads_back_as_the_same_data(written, data_dir):
    assert len(list(data_dir.rglob("*train.array_record*"))) > 1
    for name in ("tfds:my_set", "tfds:my_set:1.0.0", data_dir, data_dir / "my_set/1.0.0"):
        catalog = assign_splits(read_catalog(name), NO_LINKS, seed=5).catalog
        for view in (labels_of, splits_of, groups_of):
            assert view(catalog) == view(written)
        assert catalog.classes == written.classes
        assert catalog.attributes["age"].tolist() == written.attributes["age"].tolist()
        assert np.array_equal(pixels(catalog), pixels(written))


def test_tfds_itself_opens_a_written_set(written, data_dir):
    seen = {}
    for split, examples in tfds.data_source("my_set", data_dir=data_dir).items():
        for example in examples:
            assert example["image"].shape == (32, 48, 3)
            seen[example["id"].decode()] = (written.classes[example["label"]], split)
    assert seen == {i: (labels_of(written)[i], splits_of(written)[i]) for i in written.ids}
    assert "tensorflow" not in sys.modules


def test_tfrecord_shards_read_like_array_record(written, data_dir):
    from array_record.python.array_record_module import ArrayRecordReader

    for shard in list(data_dir.rglob("*.array_record*")):
        records = ArrayRecordReader(str(shard)).read_all()
        framed = (struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(
            b"".join(framed)
        )
    info = next(data_dir.rglob("dataset_info.json"))
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    catalog = read_catalog("tfds:my_set")
    assert np.array_equal(pixels(catalog), pixels(written))


def test_a_catalogue_set_is_built_by_tfds_and_read():
    class TwoColours(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("2.1.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["red", "blue"])
            features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "kind": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"train": self._generate_examples(0), "test": self._generate_examples(4)}

        def _generate_examples(self, start):
            for n in range(start, start + 4):
                yield n, {"photo": encode(picture(n)), "kind": -1 if n == 7 else n % 2}

    catalog = read_catalog("tfds:two_colours")
    found = zip(catalog.files, catalog.labels, catalog.splits, strict=True)
    assert {file.read_bytes(): (catalog.classes[label], split) for file, label, split in found} == {
        encode(picture(n)): (["red", "blue"][n % 2], ["train", "test"][n // 4]) for n in range(7)
    }


def test_reading_imports_no_module_that_the_metadata_names(
    written, data_dir, tmp_path, monkeypatch
):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = next(data_dir.rglob("features.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pythonClassName": "planted.X"}))
    assert len(read_catalog(data_dir, ReadOptions(label="label"))) == 24


def test_a_set_prepared_inside_its_source_does_not_replace_it(source):
    catalog = assign_splits(read_catalog(source), NO_LINKS).catalog
    tfds_writer.write_dataset(catalog, tfds_writer.dataset_folder(source / "out", "mine"))
    assert read_catalog(source).layout == catalog.layout


def test_faults_are_named(written, data_dir):
    with pytest.raises(UserError, match="Did you mean my_set"):
        read_catalog("tfds:my_sett")
    with pytest.raises(UserError, match="exists already"):
        tfds_writer.dataset_folder(data_dir, "my_set")
    shard = next(data_dir.rglob("*test.array_record*"))
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(UserError, match=f"{shard.name}: the file is damaged"):
        read_catalog(data_dir)


def test_the_command_writes_the_groups_that_the_images_reveal(
    source, data_dir, monkeypatch, capsys
):
    class Found:
        pairs = np.array([[0, 2]])

    monkeypatch.setattr(duplicates, "find_links", lambda *arguments, **keywords: Found)
    main(["prepare", f"--data={source}", f"--out={data_dir}", "--split_fractions=0.5,0.5,0"])
    assert "tfds.data_source('my_set'" in capsys.readouterr().out
    catalog = read_catalog(data_dir)
    assert groups_of(catalog)[0] == ["000", "001", "002", "003"]
    assert set(catalog.splits) == {"train", "validation"}
