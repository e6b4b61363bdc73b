import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from harness import Standing, run

pytest.register_assert_rewrite("links")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test may be skipped for a user who lacks something, but never in CI."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Pretrained models stay where the user keeps them.
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def datasets():
    """A folder with mnist/, cifar10/ and ham10000/ as their authors publish them."""
    if not (folder := os.environ.get("SPLITBED_TEST_DATA")):
        pytest.skip("SPLITBED_TEST_DATA names no folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def standing(private_cache):
    """Four devices and two edges. The controller starts last: order must not matter."""
    with Standing() as testbed:
        testbed.start("device_agent", "--count", "4")
        for module in "edge_server", "edge_server", "controller":
            testbed.start(module)
        yield testbed


@pytest.fixture
def live(standing, tmp_path):
    """Run a scenario on the standing testbed."""
    return functools.partial(standing.run, tmp_path, devices={"count": 4})


@pytest.fixture
def simulate(live):
    return functools.partial(live, clock="simulated")


@pytest.fixture
def local(tmp_path):
    """Run a scenario on a testbed of its own."""
    return functools.partial(run, tmp_path)
