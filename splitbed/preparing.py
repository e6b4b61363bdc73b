"""A scenario's model and data in this process, just as a controller would prepare them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from controller.workload import Workload, prepare
from splitbed.job import make_job
from splitcore.data.sources import Say
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles


@contextmanager
def prepared(scenario: Scenario, say: Say = lambda _: None) -> Iterator[Workload]:
    job = make_job(scenario)
    with closing(UserFiles(job.files)) as files:
        yield prepare(scenario, files, job.data_fingerprint, say)
