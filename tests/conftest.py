import functools
import os

import pytest
import torch
from hypothesis import settings

from harness import Standing, run

pytest.register_assert_rewrite("links", "plain")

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
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def standing():
    """Four devices and two edges. The controller starts last: order must not matter."""
    with Standing() as testbed:
        for module in ["device_agent", "edge_server"] * 2 + ["device_agent"] * 2 + ["controller"]:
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
