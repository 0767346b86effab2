import os
import time

import pytest

from hrl_jax import cache
from hrl_jax.cli.main import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A megabyte each, last used so many days ago."""
    monkeypatch.setenv("HRL_CACHE", str(tmp_path))
    days = {
        "images/holiday.jpg": 9,
        "downloads/isic2017/images.zip": 8,
        f"images/squash-64-v1/{'a' * 24}.rgb": 3,
        f"descriptors/{'b' * 24}.npy": 2,
        f"links/{'c' * 24}.npz": 0,
    }
    for name, age in days.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(10**6))
        os.utime(tmp_path / name, (time.time() - age * 86400,) * 2)
    return [tmp_path / name for name in days]


@pytest.mark.parametrize(("limit", "removed"), [("1", []), ("0.0025", [2]), ("0", [2, 3])])
def test_the_limit_removes_the_oldest_but_nothing_recent(files, monkeypatch, limit, removed):
    monkeypatch.setenv("HRL_CACHE_GB", limit)
    cache.trim()
    assert [index for index, path in enumerate(files) if not path.exists()] == removed


def test_clearing_keeps_downloads_and_the_users_own_files(files, capsys):
    main(["cache"])
    assert capsys.readouterr().out.count("1.0 MB") == 4
    main(["cache", "--clear"])
    assert [path.exists() for path in files] == [True, True, False, False, False]
