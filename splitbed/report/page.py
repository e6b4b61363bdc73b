"""Renders a history as HTML. The report and the dashboard are made of the same parts.

Templates escape everything. The only unescaped markup is the SVG that matplotlib writes.
"""

import threading
from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from splitbed.display import formatting
from splitbed.display.formatting import counted
from splitbed.report.charts import charts_of
from splitbed.report.drawing import Chart, svg
from splitbed.report.history import History
from splitbed.report.topology import topology
from splitbed.results.fidelity import describe_fidelity, describe_hardware
from splitbed.scenarios.load import to_yaml

_templates = Environment(
    loader=PackageLoader("splitbed.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"formatting": formatting, "counted": counted}

_cards: WeakKeyDictionary[History, dict[str, Markup]] = WeakKeyDictionary()
_drawing = threading.Lock()


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates.get_template(f"{template}.html").render(values))


def warm() -> None:
    """Compile the templates and load the fonts now, so that the first page renders quickly."""
    for template in _templates.list_templates(["html", "css"]):
        _templates.get_template(template)
    svg(Chart("", "", lambda axes: None))


def report(history: History) -> str:
    return render(
        "report",
        title=history.name,
        parts=parts(history, "unfinished"),
        cards=[card_of(history, name, chart) for name, chart in charts_of(history).items()],
        scenario=to_yaml(history.scenario),
        summary=history.summary,
    )


def card(name: str, chart: Chart) -> Markup:
    return render("card", name=name, chart=chart, picture=Markup(svg(chart)))


def card_of(history: History, name: str, chart: Chart) -> Markup:
    """Render a chart's card once per history. The report and the dashboard share the result."""
    with _drawing:
        drawn = _cards.setdefault(history, {})
        if name not in drawn:
            drawn[name] = card(name, chart)
        return drawn[name]


def parts(history: History, unless_ended: str) -> dict[str, Markup]:
    """Render the sections other than charts. `unless_ended` is the status of an unended run."""
    status = history.summary.get("status") or unless_ended
    last = history.whole[-1] if history.whole else None
    return {
        "head": render("head", history=history, last=last, status=status, tiles=tiles(history)),
        "nodes": render(
            "nodes",
            last=last,
            topology=last and topology(last),
            groups=history.group_names,
            straggled=Counter(digest.scalars["straggler"] for digest in history.rounds),
        ),
        "notes": render(
            "notes",
            clock=history.scenario["clock"],
            fidelity=describe_fidelity(history.fidelity) | describe_hardware(history.summary),
            compute=history.scenario["emulation"]["compute"],
            events=history.events,
        ),
    }


def tiles(history: History) -> dict[str, str]:
    """The headline figures at the top of the page, by label."""
    latencies = history.column("latency_s")
    device_rounds = sum(len(digest.states) for digest in history.rounds)
    took_part = history.column("participants").sum()
    return {
        "accuracy": formatting.percent(history.accuracy),
        "emulated time": formatting.duration(latencies.sum()),
        "mean round": formatting.duration(latencies.mean() if len(latencies) else None),
        "sent": formatting.quantity(history.sent_bytes.total(), "B"),
        "energy": formatting.energy(
            history.column("energy_j").sum() if history.has_energy else None
        ),
        "device memory": formatting.quantity(history.summary.get("memory_bytes"), "B"),
        "took part": formatting.percent(took_part / device_rounds if device_rounds else None),
    }
