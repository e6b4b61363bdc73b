import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitbed.scenarios.load import read_scenario, to_yaml
from splitcore.config.scenario import Scenario
from splitcore.config.units import DURATION, RATE, SPEED
from splitcore.errors import SplitbedError


@pytest.fixture
def read(tmp_path):
    def read(text, *settings):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scenario(str(tmp_path / "s.yaml"), settings)

    return read


@pytest.mark.parametrize("text", ["30 Mbit/s", "30Mbps", "3.75 MB/s", "0.03 Gb/s", "3e4 kbit/s"])
def test_every_spelling_of_a_rate_gives_the_same_value(text):
    assert RATE.read(text) == 30e6


@given(st.sampled_from([RATE, SPEED, DURATION]), st.floats(1e-6, 1e15))
def test_a_quantity_reads_back_exactly(dimension, value):
    assert dimension.read(dimension.show(value)) == value


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("round: 3", "unknown key 'round'; did you mean 'rounds'?"),
        ("train: {learning_rate: 1}", "train: unknown key 'learning_rate'"),
        ("lr: 0.1", "unknown key 'lr' here; it goes under train"),
        ("world: {Speed-Noise: 0.1}", "did you mean 'speed_noise'?"),
        ("codec: {activation: int8}", "did you mean 'activations'?"),
        ("planner: {cuts: [1, 2]}", "planner: the name is missing"),
        ("devices: {uplink: 30}", "devices.0.uplink: 30 is not a rate"),
        ("devices: {uplink: 30 mb/s}", "'30 mb/s' is not a rate"),
        ("devices: {speed: 2 GHz}", "'2 GHz' is not a speed"),
        ("devices: {speed: [5 GFLOP/s, 1 GFLOP/s]}", "must start with its low end"),
        ("deadline: 5", "deadline: 5 is not a duration"),
        ("rounds: 0", "rounds: input should be greater than or equal to 1"),
        ("rounds: true", "rounds: write a number"),
        ("scheme: upsl", "did you mean 'u-psl'?"),
        ("rounds: 1\nrounds: 2", "line 2: found duplicate key"),
        ("rounds: [1", "line 1"),
        ("train:\n\tlr: 1", "indent with spaces, not tabs"),
        ("seed: 1\nrounds:\xa02\nclock: virtual", "it has no-break spaces"),
        ("- 1", "a scenario is a mapping"),
        ("model: p.json", "set clock: simulated"),
        (b"rounds: 3 # \xe9", "is not YAML in UTF-8"),
    ],
)
def test_a_mistake_in_a_scenario_is_named_in_the_error(read, text, complaint):
    with pytest.raises(SplitbedError) as refusal:
        read(text)
    assert complaint in str(refusal.value)
    assert "\n" not in str(refusal.value)


_KEYS = st.sampled_from([*Scenario.model_fields, "name", "count", "speed", "path", "contexts"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=2))
def test_any_mapping_is_refused_in_a_line_or_survives_being_written(tmp_path_factory, given):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text(to_yaml(given))
    try:
        scenario = read_scenario(str(file))
    except SplitbedError as refusal:
        problem = str(refusal)
    else:
        file.write_text(to_yaml(scenario.model_dump(mode="json")))
        problem = "" if read_scenario(str(file)) == scenario else "it\nchanged"
    assert "\n" not in problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(read, encoding):
    scenario = read("rounds: 7\r\ntrain: {lr: 1e-3}\r\n".encode(encoding))
    assert (scenario.rounds, scenario.train.lr) == (7, 0.001)


def test_set_reaches_groups_and_options(read):
    scenario = read(
        "devices: [{count: 1}, {count: 2}]\nplanner: fixed",
        *("devices.1.count=5", "planner.cuts=[1, 3]", "train.lr=0.5"),
    )
    assert [group.count for group in scenario.devices] == [1, 5]
    assert (scenario.planner.options, scenario.train.lr) == ({"cuts": [1, 3]}, 0.5)
    assert read("", "devices.0.count=9").device_count == read("", "devices.count=9").device_count


def test_paths_are_relative_to_the_file(read, tmp_path):
    scenario = read("model: net.py:build\ndata: {name: npz, path: x.npz}")
    assert scenario.model.name == f"{tmp_path}/net.py:build"
    assert scenario.data.path == f"{tmp_path}/x.npz"


def test_extra_devices_cycle_through_the_groups(read):
    scenario = read("devices: [{count: 2, batch_size: 1}, {count: 1, batch_size: 2}]")
    groups = scenario.with_node_counts(devices=7, edges=1).device_groups()
    assert [group.batch_size for group in groups] == [1, 1, 2, 1, 1, 2, 1]
