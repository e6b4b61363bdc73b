"""Loads a scenario's model and data in this process, exactly as a controller would."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from controller.run.workload import Workload, prepare
from splitbed.scenarios.job import make_job
from splitcore.config.scenario import Scenario
from splitcore.data.loader import OnProgress
from splitcore.usercode import UserFiles


@contextmanager
def load_workload(
    scenario: Scenario, on_progress: OnProgress = lambda _: None
) -> Iterator[Workload]:
    job = make_job(scenario)
    with closing(UserFiles(job.files)) as files:
        yield prepare(scenario, files, job.data_fingerprint, on_progress)
