"""A restored plug-in does what an unbroken one does, or its state is reported as unsavable."""

import json
import re
from contextlib import closing, contextmanager

import pytest

from controller.checkpoint.checkpoint import Checkpoint
from controller.checkpoint.plugin_state import PluginState, UnsavableState
from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from harness import ROOT
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles, gather

FILE = ROOT / "tests" / "user" / "stateful.py"


@contextmanager
def made(name):
    """As in a new process: the module is loaded again."""
    with closing(UserFiles(gather(FILE))) as files:
        plugins = {"planner": files.load(f"{FILE}:{name}")()}
        yield plugins, PluginState(plugins, files)


def saved(plugins, state):
    return Checkpoint.of({}, plugins, state, {}).files()


@pytest.mark.parametrize(
    "name",
    ["Generators", "Classes", "Aliases", "Closures", "Learner", "Globals", "Wrapper", "Chooser"],
)
def test_a_restored_plug_in_goes_on_as_the_unbroken_one(name):
    with made(name) as (plugins, state):
        assert state.problem is None
        for _ in range(4):
            plugins["planner"].step()
        files = saved(plugins, state)
        expected = [repr(plugins["planner"].step()) for _ in range(4)]
    assert not re.search(rb"controller\.|splitcore|_roles|ByRole", files["state.json"])
    assert len(files["arrays.safetensors"]) < 2**22, "a large constant was saved"
    for _ in range(2):  # a resumed run takes checkpoints too
        with made(name) as (plugins, state):
            restored = Checkpoint.from_files(files).decoded(state, plugins)
            files = saved(restored, state)
            assert [repr(restored["planner"].step()) for _ in range(4)] == expected


@pytest.mark.parametrize("cls", [*PLANNERS.values(), *ESTIMATORS.values()])
def test_a_built_in_is_saved_without_any_name_from_our_code(cls):
    plugins = {"plugin": cls()}
    text = saved(plugins, PluginState(plugins, UserFiles({})))["state.json"].decode()
    assert not re.search(rf'controller\.|splitcore|"_|{cls.__name__}', text)


def test_what_cannot_be_saved_is_named_at_the_start():
    with made("Cycling") as (_, state):
        assert re.match(r"planner\.turns .* state_dict\(\)", str(state.problem))


@pytest.mark.parametrize(("name", "attribute"), [("Late", "turns"), ("Reinforcing", "chance")])
def test_what_cannot_be_saved_is_named_when_it_appears(name, attribute):
    with made(name) as (plugins, state):
        assert state.problem is None
        plugins["planner"].step()
        with pytest.raises(UnsavableState, match=rf"planner\.{attribute} "):
            saved(plugins, state)


def test_reading_calls_no_function_but_a_safe_constructor(tmp_path):
    call = ["object", "call", ["global", "os", "mkdir"], [str(tmp_path / "x")], {}, [], []]
    state = PluginState({}, UserFiles({}))
    files = saved({"planner": "here"}, state)
    edited = json.dumps([*call, "value", None]).encode()
    files["state.json"] = files["state.json"].replace(b'"here"', edited)
    with pytest.raises(SplitbedError, match="not allowed"):
        Checkpoint.from_files(files).decoded(state, {})
    assert not (tmp_path / "x").exists()
