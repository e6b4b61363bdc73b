"""Loading and unloading the user's files."""

import importlib
import sys

from splitcore.usercode import UserFiles


def test_closing_ignores_a_namespace_package_whose_parent_is_unloaded(tmp_path, monkeypatch):
    (tmp_path / "outer_space" / "inner").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    inner = importlib.import_module("outer_space.inner")
    del sys.modules["outer_space"]
    try:
        UserFiles({}).close()
        assert sys.modules["outer_space.inner"] is inner
    finally:
        del sys.modules["outer_space.inner"]
