"""The user's modules that a file imports travel with it, and count when a sweep reuses a run."""

import shutil
import sys
from contextlib import closing

import pytest

from harness import ROOT, write
from splitbed.scenarios.load import read_scenario
from splitbed.sweeps.cache_key import identity
from splitcore.usercode import UserFiles, gather

ADD = "import os, sys\nfrom pathlib import Path\nsys.path.insert(0, {})\n"
PROJECTS = {
    "from a folder": {"mine.py": "from lib.deep.leaf import N"},
    "dotted": {"mine.py": "import lib.deep.leaf\nN = lib.deep.leaf.N"},
    "a module by name": {"mine.py": "from lib.deep import leaf\nN = leaf.N"},
    "relative": {
        "mine.py": "from lib.one.a import *",
        "lib/one/a.py": "from . import b\nN = b.N",
        "lib/one/b.py": "from ..deep.leaf import N",
    },
    "computed": {
        "mine.py": "import importlib\nn = 'leaf'\nN = importlib.import_module(f'lib.deep.{n}').N"
    },
    "by pathlib": {
        "mine.py": ADD.format("str(Path(__file__).resolve().parent / 'lib' / 'deep')")
        + "from leaf import N"
    },
    "by os.path": {
        "mine.py": "import paths\nfrom deep.leaf import N",
        "paths.py": ADD.format("os.path.join(os.path.dirname(__file__), 'lib', '..', 'lib')"),
    },
}


@pytest.mark.parametrize("name", PROJECTS)
def test_an_imported_module_is_sent_and_editing_it_changes_the_cache_key(tmp_path, name):
    project, path_before = tmp_path / "project", list(sys.path)
    model = str(ROOT / "tests/user/profile.json")
    scenario = {"clock": "simulated", "model": model, "planner": "mine.py:N"}
    identities = set()
    for value in 1, 2:
        sources = PROJECTS[name] | {"lib/deep/leaf.py": f"N = {value}", "lib/unused.py": "("}
        for file, text in sources.items():
            (project / file).parent.mkdir(parents=True, exist_ok=True)
            (project / file).write_text(text)
        identities.add(identity(read_scenario(str(write(project, scenario)))))
        gathered = gather(project / "mine.py")
        with closing(UserFiles(gathered)) as files:
            assert files.load(f"{project}/mine.py:N") == value
        shutil.rmtree(project)
        with closing(UserFiles(gathered)) as files:
            assert files.load(f"{project}/mine.py:N") == value
    assert len(identities) == 2
    assert sys.path == path_before
