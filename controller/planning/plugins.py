"""A scenario's planner and estimator."""

from pydantic import TypeAdapter

from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from controller.planning.policy import Policy
from splitcore.config.fields import PluginSpec
from splitcore.config.scenario import Scenario
from splitcore.plugins import make
from splitcore.usercode import UserFiles, file_of


def make_policy(scenario: Scenario, files: UserFiles) -> Policy:
    planner = make("planner", scenario.planner, PLANNERS, files)
    return Policy(planner, make("estimator", scenario.estimator, ESTIMATORS, files), files)


def with_defaults(scenario: Scenario) -> Scenario:
    """Check the built-ins' options, and write out those left at their defaults."""
    filled = {}
    for kind, built_ins in (("planner", PLANNERS), ("estimator", ESTIMATORS)):
        choice: PluginSpec = getattr(scenario, kind)
        if not file_of(choice.name):
            made = make(kind, choice, built_ins, UserFiles({}))
            options = TypeAdapter(type(made)).dump_python(made, mode="json")
            filled[kind] = PluginSpec(name=choice.name, **options)
    return scenario.model_copy(update=filled)
