"""The reference page, the JSON Schema and `splitbed init`, which all come from the fields."""

import json
import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML
from typer.testing import CliRunner

from harness import ROOT
from splitbed.cli import app
from splitbed.scenarios.load import read_scenario, validated
from splitbed.scenarios.schema import docs_page
from splitbed.scenarios.schema.json_schema import schema_text
from splitbed.scenarios.schema.keys import keys_of
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.learning.models import MODELS

SHIPPED = [
    file
    for pattern in (
        "splitbed/scenarios/presets/*.yaml",
        "examples/*/*.yaml",
        "benchmarks/scenarios/*.yaml",
    )
    for file in sorted(ROOT.glob(pattern))
]


@pytest.fixture(scope="module")
def editor():
    Draft7Validator.check_schema(schema := json.loads(schema_text()))
    return Draft7Validator(schema)


def parsed(text):
    return YAML(typ="safe", pure=True).load(text)


def every_key(section, path=""):
    for key in keys_of(section):
        yield path + key.name, key
        for inner in key.sections:
            yield from every_key(inner, f"{path}{key.name}.")


def test_the_reference_page_is_current():
    text = (ROOT / "docs" / "scenarios.md").read_text()
    assert docs_page.renewed(text) == text, f"run: {docs_page.COMMAND}"


def test_every_key_has_a_description():
    assert [path for path, key in every_key(Scenario) if not key.description] == []


def test_the_reference_names_every_built_in_model():
    assert dict(every_key(Scenario))["model"].built_ins == list(MODELS)


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_the_schema_accepts_a_shipped_scenario_and_what_a_run_writes_of_it(editor, file):
    editor.validate(parsed(file.read_text()))
    editor.validate(read_scenario(str(file)).model_dump(mode="json"))


@pytest.mark.parametrize(
    "text",
    [
        "devices: {uplink: 30Mbps, downlink: [3.75 MB/s, 1e2 Mbit/s], delay: 0}",
        "devices: [{name: 5, speed: 500 MFLOPS}, {uplink: {trace: t.csv, unit: kB/s, rate: DL}}]",
        "devices: {downlink: {times_uplink: [2, 10]}, positions: [[0, 1.5]], batch_size: none}",
        "{data: mnist, train: {lr: 1e-3, schedule: cosine, betas: [0.9, 0.99]}, deadline: none}",
        "{planner: mine.py:Mine, estimator: {name: mine.py:Mine, window: 3}, data: 'd.py:make'}",
        "{planner: {name: fixed, cuts: [1, 4]}, model: {name: resnet18, norm: group}}",
        "{codec: {activations: int8}, edges: {topology: [[0, 1, 0.9]]}, train: null}",
        "{world: {radio: true, contexts: {link_load: [0, 0.5]}}, devices: {uplink: radio}}",
    ],
)
def test_the_schema_accepts_what_splitbed_does(editor, text):
    validated(parsed(text), [], "s")
    editor.validate(parsed(text))


@pytest.mark.parametrize(
    "text",
    [
        "round: 3",
        "rounds: 0",
        "clock: fast",
        "deadline: 5",
        "devices: {uplink: 30}",
        "devices: [{uplink: 30 mb/s}]",
        "devices: {speed: [1 GFLOP/s, 2 GFLOP/s, 3 GFLOP/s]}",
        "data: {partition: dirichlt}",
        "train: {schedule: cosin}",
        "world: {speed_noise: 1}",
    ],
)
def test_the_schema_refuses_what_splitbed_does(editor, text):
    with pytest.raises(SplitbedError):
        validated(parsed(text), [], "s")
    assert not editor.is_valid(parsed(text))


def test_the_schema_knows_the_planners_and_their_options(editor):
    assert not editor.is_valid({"planner": "gredy"})
    assert not editor.is_valid({"planner": {"name": "fixed", "cut": [1, 4]}})


def test_init_writes_the_defaults_whether_or_not_its_lines_are_uncommented(editor, tmp_path):
    file = tmp_path / "new" / "s.yaml"
    assert CliRunner().invoke(app, ["init", str(file)]).exit_code == 0
    schema = re.search(r"\$schema=(.*)", text := file.read_text())[1]
    assert json.loads(file.with_name(schema).read_text()) == editor.schema
    uncommented = re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", text)
    assert parsed(uncommented).keys() == Scenario.model_fields.keys()
    for each in text, uncommented:
        file.write_text(each)
        editor.validate(parsed(each))
        assert read_scenario(str(file)) == Scenario()


def test_init_never_overwrites(tmp_path):
    (file := tmp_path / "s.yaml").write_text("mine")
    done = CliRunner().invoke(app, ["init", str(file)])
    assert (done.exit_code, file.read_text()) == (1, "mine")
    assert "already exists" in done.stderr
