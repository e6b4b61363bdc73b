"""Every built-in at a small size and at ten times that, so that nothing is slow unseen.

Each survey takes one of the `interfaces`. Ten times the work should cost about ten times as much.
"""

import os
import time
from unittest import mock

import formats
from size import NEAR_LINEAR
from speed import CNN
from table import MILLISECONDS, RATIO, SECONDS, Figure
from watching import round_ends, scratch, splitbed_run, started, whole

from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from splitcore.codecs.builtin import CODECS
from splitcore.config.data import DataConfig
from splitcore.data import loader
from splitcore.learning.models import MODELS
from splitcore.schedule.schemes import SCHEMES
from splitcore.usercode import UserFiles

ROUNDS = 6
_ALWAYS = {
    "rounds": ROUNDS,
    "clock": "virtual",
    "scheme": "sd-hfsl",
    "model": "lenet",
    "planner": "fixed",
    "data": {"name": "digits", "shards": 1},
    "train": {"batch_size": 32, "lr": 0.001, "eval_every": 0},
}


def schemes(way, smoke):
    for name in _some(SCHEMES, smoke):
        yield from _runs(way, name, "devices", 3, smoke, scheme=name)


def models(way, smoke):
    for name in _some(MODELS, smoke):
        for_two = {"model": name, "devices": {"count": 2}}
        yield from _runs(way, name, "samples a batch", 8, smoke, **for_two)


def codecs(way, smoke):
    for name in _some(CODECS, smoke):
        yield from _runs(way, name, "devices", 2, smoke, model=CNN, codec=name)


def planners(way, smoke):
    """On the simulated clock, where planning is most of a round."""
    simulated = {"clock": "simulated", "edges": {"count": 10}}
    for name in _some(PLANNERS, smoke):
        yield from _runs(way, name, "devices", 200, smoke, planner=name, **simulated)
    for name in _some(ESTIMATORS, smoke):
        yield from _runs(way, name, "devices", 200, smoke, estimator=name, **simulated)


def evaluation(way, smoke):
    """After every round. Under u-psl each of the four devices has a model of its own to test."""
    every_round = {"train": _ALWAYS["train"] | {"eval_every": 1}, "devices": {"count": 4}}
    for name in _some(["sd-hfsl", "u-psl"], smoke):
        yield from _runs(way, name, "test samples", 1000, smoke, scheme=name, **every_round)


def checkpoints(way, smoke):
    """After every round. Under u-psl each device has a state of its own to save."""
    for name in _some(["sd-hfsl", "u-psl"], smoke):
        yield from _runs(way, name, "devices", 2, smoke, scheme=name, model=CNN, checkpoint_every=1)


def sweeps(way, smoke):
    for clock, rounds in _some([("simulated", 100), ("virtual", ROUNDS)], smoke):
        given, costs = _ALWAYS | {"clock": clock, "rounds": rounds}, []
        for seeds in 2, 20:
            with way.scratch() as folder:
                costs.append(whole(way.sweep(given, seeds, folder / "sweep"), every_s=5)[0])
        yield from _growth(f"a whole {clock} sweep", "seeds", 2, *costs)


def reports(way, smoke):
    """From Python: the tables, and every figure."""
    small, costs = 10 if smoke else 200, []
    for rounds in small, 10 * small:
        given = _ALWAYS | {"clock": "simulated", "rounds": rounds, "devices": {"count": 25}}
        with way.scratch() as folder:
            whole(splitbed_run(given, folder / "run"), every_s=5)
            costs.append(whole(way.report(folder / "run"), every_s=5)[0])
    yield from _growth("the report of 25 devices", "rounds", small, *costs)


def data(_, smoke):
    """Hashing, decoding and caching the files; then what a later run pays, with that cache.

    Every interface has the controller call this one function, so it is timed alone.
    """
    counts = {"npz": 5000, "mnist": 6000, "cifar10": 5000, "images": 500, "ham10000": 200}
    for name in _some(counts, smoke):
        small = counts[name] // 10 if smoke else counts[name]
        (few_s, _), (many_s, again_s) = (_loading_s(name, count) for count in (small, 10 * small))
        yield from _growth(f"`{name}`, loading", "samples", small, few_s, many_s)
        yield Figure(f"`{name}`, loading them again", again_s * 1e3, MILLISECONDS)


def _loading_s(name, count):
    with scratch() as folder, scratch() as cache, mock.patch.dict(os.environ):
        os.environ["XDG_CACHE_HOME"] = str(cache)
        section = DataConfig(name=name, path=str(getattr(formats, name)(folder, count)))
        for _ in "first", "again":
            began = time.monotonic()
            loader.load(section, loader.fingerprint(section), UserFiles({}))
            yield time.monotonic() - began


def _runs(way, name, unit, small, smoke, **given):
    small = max(small // 10, 1) if smoke else small
    costs = []
    for count in small, 10 * small:
        with way.scratch() as folder:
            scenario = _ALWAYS | given | _sized(unit, count, folder)
            try:
                costs.append(_timed(way.run(scenario, folder / "run")))
            except RuntimeError as error:
                yield RuntimeError(f"`{name}`, {count:,} {unit}: {error}")
                return
    (few_s, _), (many_s, first_s) = costs
    yield from _growth(f"`{name}`, a round", unit, small, few_s, many_s)
    yield Figure(f"`{name}`, launch to the end of that larger run's first round", first_s, SECONDS)


def _sized(unit, count, folder):
    if unit == "test samples":
        return {"data": {"name": "npz", "path": str(formats.npz(folder, 500, tests=count))}}
    if unit == "samples a batch":
        return {"train": _ALWAYS["train"] | {"batch_size": count}}
    return {"devices": {"count": count}}


def _timed(command):
    """Wall seconds a round after the first, and from the launch to the end of the first."""
    began = time.monotonic()
    with started(command) as process:
        ends = {number: time.monotonic() for number in round_ends(process)}
    return (ends[ROUNDS] - ends[1]) / (ROUNDS - 1), ends[1] - began


def _growth(what, unit, small, few_s, many_s):
    yield Figure(f"{what}, {small:,} {unit}", few_s * 1e3, MILLISECONDS)
    yield Figure(f"{what}, {10 * small:,} against that", many_s / few_s, RATIO, 10 * NEAR_LINEAR)


def _some(names, smoke):
    return list(names)[:1] if smoke else list(names)


SURVEYS = {
    each.__name__: each
    for each in (schemes, models, codecs, planners, evaluation, checkpoints, sweeps, reports, data)
}
