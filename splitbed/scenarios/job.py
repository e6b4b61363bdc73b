"""Packs a scenario for a testbed, with the user's files and a fingerprint of the data."""

from pathlib import Path

from splitcore import usercode
from splitcore.config.scenario import Scenario
from splitcore.data.loader import fingerprint
from splitcore.errors import SplitbedError
from splitcore.wire.v1.worker_pb2 import Job


def make_job(scenario: Scenario) -> Job:
    return Job(
        scenario_json=scenario.model_dump_json(),
        files=user_files(scenario),
        data_fingerprint="" if scenario.model_is_profile else fingerprint(scenario.data),
    )


def user_files(scenario: Scenario) -> dict[str, bytes]:
    """Return the contents of the user's files that the scenario needs, by absolute path."""
    found: dict[str, bytes] = {}
    for key, file in scenario.user_files():
        try:
            found |= usercode.gather(Path(file))
        except (SplitbedError, OSError) as error:
            raise SplitbedError(f"{key}: {error}") from None
    return found
