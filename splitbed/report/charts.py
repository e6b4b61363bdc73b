"""Lists one run's charts by name, in page order. Charts with no data are left out."""

from functools import partial

from splitbed.report import gantt, plans, series
from splitbed.report.drawing import Chart
from splitbed.report.history import History
from splitbed.results.fidelity import describe_fidelity
from splitbed.results.reader import Record

X_AXES = {"": ("round", "rounds"), "_time": ("time_s", "time")}
"""For each suffix of a chart's name: the record key on its x axis, and the word for its title."""


def charts_of(history: History) -> dict[str, Chart]:
    if not history.rounds:
        return {}
    stride = series.stride(history)
    smoothed = f" Each point is the mean of {stride} rounds." if stride > 1 else ""
    charts: dict[str, Chart] = {}
    learning = (
        ("accuracy", series.accuracy, "On the test set."),
        ("loss", series.loss, f"Over the devices that took part.{smoothed}"),
    )
    for ending, (x, word) in X_AXES.items():
        for name, draw, caption in learning:
            if history.has(name):
                title = f"{name.title()} against {word}"
                charts[name + ending] = Chart(title, caption, partial(draw, history, x))
    charts["time"] = Chart(
        "Where each round's time went",
        f"A round lasts as long as its straggler, so these are the straggler's parts.{smoothed}",
        partial(series.time_spent, history),
        wide=True,
    )
    last, slowest = history.whole[-1], history.slowest
    if last["straggler"]:
        charts["gantt"] = _gantt("the latest", last)
    if slowest is not last and slowest["straggler"]:
        charts["gantt_slowest"] = _gantt("the slowest", slowest)
    charts["cuts"] = Chart(
        "Cuts", "The blocks after which each device cut the model.", partial(plans.cuts, history)
    )
    charts["association"] = (
        Chart(
            "Association", "The edge that served each device.", partial(plans.association, history)
        )
        if len(last["devices"]) <= plans.MAX_DEVICE_ROWS
        else Chart(
            "Association", "How many devices each edge served.", partial(plans.edge_loads, history)
        )
    )
    charts["estimates"] = Chart(
        "Estimates against truth",
        "The slowest, middle and fastest device. Dots are true speeds, and lines are estimates.",
        partial(series.estimates, history),
    )
    charts["estimate_errors"] = Chart(
        "Estimation and prediction errors",
        f"Estimated against true speeds, and devices' predicted against real times.{smoothed}",
        partial(series.estimate_errors, history),
    )
    if history.has("regret"):
        charts["regret"] = Chart(
            "Regret",
            "What matching on the oracle's speeds would have gained, in the sum of 1 / time.",
            partial(series.regret, history),
        )
    if series.transfer_names(history):
        charts["bytes"] = Chart(
            "Bytes by transfer",
            "Tensor bytes in a round's finished transfers.",
            partial(series.bytes_per_transfer, history),
        )
    if describe_fidelity(history.fidelity):
        charts["fidelity"] = Chart(
            "How faithful the emulation was",
            f"Medians over the devices. The host's speed is against the first round's.{smoothed}",
            partial(series.fidelity, history),
        )
    return charts


def _gantt(which: str, record: Record) -> Chart:
    many = sum(bool(device["edge"]) for device in record["devices"]) > gantt.MAX_ROWS
    whose = f"the slowest {gantt.MAX_ROWS} devices" if many else "each scheduled device"
    return Chart(
        f"Round {record['round']}, {which}",
        f"The steps of {whose}, grouped by edge.",
        partial(gantt.gantt, record),
        wide=True,
        height_in=gantt.height_in(record),
    )
