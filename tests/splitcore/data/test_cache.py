"""Who can read the cache, and what it keeps."""

import os
import stat
from contextlib import closing

import pytest

from splitcore.config.data import DataConfig
from splitcore.data import cache, loader
from splitcore.usercode import UserFiles


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def call(file, value):
    file.write_text(f"def make():\n    return [[([{value}], 0), ([0.5], 1)]] * 2\n")
    data = DataConfig(name=f"{file}:make")
    with closing(UserFiles({str(file): file.read_bytes()})) as files:
        return loader.load(data, loader.fingerprint(data), files)


@pytest.mark.parametrize("parent", [0o755, 0o2775])
@pytest.mark.parametrize("left_open", [False, True])
def test_only_its_user_can_enter_the_cache(home, parent, left_open):
    home.chmod(parent)
    if left_open:
        (home / "splitbed").mkdir()
        (home / "splitbed").chmod(0o755)
    loader.load(DataConfig(), "official", UserFiles({}))
    assert mode(home / "splitbed") == 0o700


def test_the_group_of_a_shared_volume_can_read_the_cache_and_nobody_else(home):
    home.chmod(0o2770)
    umask = os.umask(0o022)
    try:
        loader.load(DataConfig(), "official", UserFiles({}))
    finally:
        os.umask(umask)
    assert mode(cache.root()) == 0o2750
    for path in cache.root().rglob("*"):
        needed = 0o2050 if path.is_dir() else 0o040
        assert mode(path) & needed == needed


def test_a_function_that_returns_the_same_data_adds_no_copy(home, tmp_path):
    for name in "a.py", "a.py", "b.py":
        call(tmp_path / name, 1.0)
    assert len(list(home.rglob("x_train.npy"))) == 1


def test_data_that_a_function_no_longer_returns_is_removed_once_out_of_use(home, tmp_path):
    call(tmp_path / "a.py", 1.0)
    call(tmp_path / "a.py", 2.0)
    assert len(list(home.rglob("x_train.npy"))) == 2
    for path in home.rglob("*"):
        os.utime(path, (path.stat().st_mtime - 3600,) * 2)
    assert call(tmp_path / "a.py", 3.0).train.x[0, 0] == 3
    assert len(list(home.rglob("x_train.npy"))) == 1
