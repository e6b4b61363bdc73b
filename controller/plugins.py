"""From a name in a scenario to a planner or estimator, built in or the user's own."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from controller.estimators import ESTIMATORS
from controller.estimators.oracle import Oracle
from controller.planners import PLANNERS
from splitcore.errors import SplitbedError, first_problem, unknown
from splitcore.fields import Choice
from splitcore.planning import Estimator, Planner
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles, file_of
from splitcore.world import World


def planner(scenario: Scenario, files: UserFiles) -> Planner:
    made: Planner = _make("planner", scenario.planner, PLANNERS, files)
    return made


def estimator(scenario: Scenario, files: UserFiles, world: World) -> Estimator:
    made: Estimator = _make("estimator", scenario.estimator, ESTIMATORS, files)
    if isinstance(made, Oracle):
        made.world = world
    return made


def with_defaults(scenario: Scenario) -> Scenario:
    """Check the built-ins' options, and write out those left at their defaults."""
    filled = {}
    for kind, built_ins in (("planner", PLANNERS), ("estimator", ESTIMATORS)):
        choice: Choice = getattr(scenario, kind)
        if not file_of(choice.name):
            made = _make(kind, choice, built_ins, UserFiles({}))
            options = TypeAdapter(type(made)).dump_python(made, mode="json")
            filled[kind] = Choice(name=choice.name, **options)
    return scenario.model_copy(update=filled)


def _make(kind: str, choice: Choice, built_ins: Mapping[str, type], files: UserFiles) -> Any:
    if file_of(choice.name):
        cls = files.load(choice.name)
    elif choice.name in built_ins:
        cls = built_ins[choice.name]
    else:
        raise SplitbedError(f"{kind}: {unknown(kind, choice.name, [*built_ins, 'FILE.py:CLASS'])}")
    with files.blamed(f"making the {kind}"):
        if not dataclasses.is_dataclass(cls):
            return cls(**choice.options)
        known = inspect.signature(cls).parameters  # type: ignore[arg-type]
        if wrong := next((option for option in choice.options if option not in known), None):
            raise SplitbedError(f"{kind}: {unknown(f'{choice.name} option', wrong, known)}")
        try:
            return TypeAdapter(cls).validate_python(choice.options)
        except ValidationError as error:
            raise SplitbedError(f"{kind}.{first_problem(error)}") from None
