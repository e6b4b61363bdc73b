"""A scenario's planner and estimator."""

from pydantic import TypeAdapter

from controller.estimators import ESTIMATORS
from controller.estimators.oracle import Oracle
from controller.planners import PLANNERS
from splitcore.fields import Choice
from splitcore.planning import Estimator, Planner
from splitcore.plugins import make
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles, file_of
from splitcore.world import World


def planner(scenario: Scenario, files: UserFiles) -> Planner:
    made: Planner = make("planner", scenario.planner, PLANNERS, files)
    return made


def estimator(scenario: Scenario, files: UserFiles, world: World) -> Estimator:
    made: Estimator = make("estimator", scenario.estimator, ESTIMATORS, files)
    if isinstance(made, Oracle):
        made.world = world
    return made


def with_defaults(scenario: Scenario) -> Scenario:
    """Check the built-ins' options, and write out those left at their defaults."""
    filled = {}
    for kind, built_ins in (("planner", PLANNERS), ("estimator", ESTIMATORS)):
        choice: Choice = getattr(scenario, kind)
        if not file_of(choice.name):
            made = make(kind, choice, built_ins, UserFiles({}))
            options = TypeAdapter(type(made)).dump_python(made, mode="json")
            filled[kind] = Choice(name=choice.name, **options)
    return scenario.model_copy(update=filled)
