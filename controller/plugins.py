"""A scenario's planner and estimator."""

from pydantic import TypeAdapter

from controller.deciding import Decider
from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from splitcore.fields import Choice
from splitcore.plugins import make
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles, file_of


def decider(scenario: Scenario, files: UserFiles) -> Decider:
    planner = make("planner", scenario.planner, PLANNERS, files)
    return Decider(planner, make("estimator", scenario.estimator, ESTIMATORS, files), files)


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
