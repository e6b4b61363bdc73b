"""An exception in the user's own code, as they meet it."""

import re

import pytest

from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles

MINE = """from torch import nn
from helping import divide

class Planner:
    def plan(self, situation):
        return divide(1)

class Estimator:
    def estimate(self, round_number, context):
        return divide(2)

class Codec:
    def encode(self, tensor):
        return divide(4)

    def decode(self, parts, shape):
        return parts[0]

class Tiring(nn.Linear):
    def forward(self, x):
        return divide(3) if len(x) == 7 else super().forward(x)

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 9), nn.Linear(9, 9), Tiring(9, 10))
"""
HELPING = "import statistics\n\ndef divide(number):\n    return statistics.mean([])\n"


@pytest.mark.parametrize(
    ("key", "name", "line"),
    [
        ("planner", "Planner", 6),
        ("estimator", "Estimator", 10),
        ("codec", "Codec", 14),
        ("model", "build", 21),
    ],
)
def test_an_exception_shows_the_users_frames_and_no_others(live, tmp_path, key, name, line):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "helping.py").write_text(HELPING)
    # Only a device meets a batch of 7, so the model's exception has to cross the wire twice.
    groups = [{"count": 2, "batch_size": 3}, {"count": 1, "batch_size": 7}, {"count": 1}]
    with pytest.raises(SplitbedError) as refusal:
        live(rounds=1, devices=groups, **{key: f"mine.py:{name}"})
    first, rest = str(refusal.value).split("\n", 1)
    assert f"failed at {tmp_path}/helping.py, line 4: StatisticsError: mean requires" in first
    assert re.findall(r'File "(.*)", line (\d+)', rest) == [
        (f"{tmp_path}/mine.py", str(line)),
        (f"{tmp_path}/helping.py", "4"),
    ]
    assert "return statistics.mean([])" in rest


def test_a_node_with_only_copies_shows_the_original_paths_the_cause_and_a_bounded_depth():
    source = b"""def deep(n):
    return deeper(n - 1) if n else {}["key"]

def deeper(n):
    return deep(n)

def plan(depth):
    try:
        deep(depth)
    except KeyError as error:
        raise ValueError("no plan") from error
"""
    files = UserFiles({"/on/another/host/mine.py": source})
    try:
        for depth in 0, 200:
            with pytest.raises(SplitbedError) as refusal, files.wrap_user_errors("planning"):
                files.load("/on/another/host/mine.py:plan")(depth)
            text = str(refusal.value)
            assert set(re.findall(r'File "(.*)"', text)) == {"/on/another/host/mine.py"}
            assert 'else {}["key"]' in text
            assert text.endswith('raise ValueError("no plan") from error')
            assert len(text) < 2000
    finally:
        files.close()
