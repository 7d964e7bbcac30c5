"""Figures for watches and hot findings."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from statistics import mean
from typing import Any

from django.utils import timezone

from keywatch import keynames
from keywatch.charts import Figure, byte_scale, figure, text
from scans.hot.merging import HotKey
from scans.hot.what_if import WhatIf
from scans.models import Instance, LoadSample
from scans.models.hot import HotReading

MOST_BARS, MOST_LINES, MOST_NODES_COMPARED = 10, 8, 6
AROUND = timedelta(minutes=30)
# Applications need some seconds to pick a rule up, and a minute's sample may straddle the change.
SETTLING_SECONDS = 5
_FROM_ZERO = {"rangemode": "tozero", "hoverformat": ",.0f"}


def _clock(moment: datetime | float) -> str:
    at = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S.%f}"[:-5]


def _line(name: str, points: Sequence[tuple[Any, float | None]], **style: Any) -> dict[str, Any]:
    x, y = [_clock(at) for at, _ in points], [value for _, value in points]
    return {"type": "scatter", "mode": "lines+markers", "name": text(name), "x": x, "y": y, **style}


def top_keys(keys: list[HotKey], links: dict[tuple[int, str], str]) -> Figure:
    """By the best figure that the first key has."""
    names = ("ops_per_second", "bytes_per_second", "lfu_counter")
    measure = next((name for name in names if keys and getattr(keys[0], name) is not None), names[0])
    shown = [key for key in keys if getattr(key, measure) is not None][:MOST_BARS]
    values = [getattr(key, measure) for key in shown]
    divisor, unit = byte_scale(max(values)) if measure == "bytes_per_second" else (1, "calls")
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [value / divisor for value in values],
        "y": list(range(len(shown))),
        "customdata": [links.get((key.db, key.key_base64)) for key in shown],
        "marker": {"color": ["var(--high)" if key.exceeds else "var(--series-1)" for key in shown]},
        "hovertemplate": "%{x:,.0f}<extra></extra>",
    }
    labels = [
        text(name if len(name := keynames.show(key.name, 200)) <= 28 else f"{name[:14]}…{name[-13:]}") for key in shown
    ]
    return figure(
        bars,
        height=280,
        xaxis={"title": {"text": "LFU counter" if measure == "lfu_counter" else f"{unit} a second"}, **_FROM_ZERO},
        yaxis={"tickvals": bars["y"], "ticktext": labels, "range": [max(len(shown), 5) - 0.5, -0.5], "showgrid": False},
    )


def node_load(nodes: list[dict[str, Any]]) -> Figure:
    busiest = sorted((node for node in nodes if node["load"]), key=lambda node: -node["load"]["ops"])[:MOST_LINES]
    lines = [_line(node["address"], [(at, ops) for at, ops, _ in node["timeline"]]) for node in busiest]
    return figure(*lines, height=280, hovermode="x unified", showlegend=True, yaxis=_FROM_ZERO)


def history(readings: Sequence[HotReading]) -> Figure | None:
    for name, label in (("ops_per_second", "Calls a second"), ("bytes_per_second", "Bytes a second")):
        points = [(each.at, value) for each in readings if (value := getattr(each, name)) is not None]
        if len(points) > 1:
            return figure(_line(label, points), showlegend=True, yaxis=_FROM_ZERO)
    return None


def of_what_if(result: WhatIf) -> Figure:
    """A group of bars for each scenario, with a bar for each node."""
    places: list[float] = []
    middles, nodes = [], []
    for number, scenario in enumerate(result.scenarios):
        own, *others = scenario.nodes
        shown = [own, *sorted(others, key=sum, reverse=True)[: MOST_NODES_COMPARED - 1]]
        middles.append(number * (MOST_NODES_COMPARED + 1))
        places += [middles[-1] + at - (len(shown) - 1) / 2 for at in range(len(shown))]
        nodes += shown
    bars = [
        {"type": "bar", "name": name, "x": places, "y": [node[at] * 100 for node in nodes], "marker": {"color": colour}}
        | {"width": 0.85, "hovertemplate": "%{y:.1f}%"}
        for at, name, colour in ((0, "This key", "var(--high)"), (1, "Everything else", "var(--series-1)"))
    ]
    line = {"color": "var(--critical)", "dash": "dash", "width": 1.5}
    ends = [min(places) - 1, max(places) + 1]
    capacity = {"type": "scatter", "mode": "lines", "name": "Capacity", "x": ends, "y": [100, 100], "line": line}
    return figure(
        *bars,
        capacity,
        height=320,
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis={"tickvals": middles, "ticktext": [scenario.name for scenario in result.scenarios], "showgrid": False},
        yaxis={"ticksuffix": "%", "rangemode": "tozero"},
    )


def before_and_after(
    instance: Instance, node: str, moment: datetime, until: datetime | None
) -> tuple[Figure | None, str]:
    """A node's load around a change, from the minute poll and from watches, and a sentence that compares them."""
    span, change = (moment - AROUND, min(moment + AROUND, until or timezone.now())), moment.timestamp()
    samples = LoadSample.objects.filter(node__instance=instance, node__address=node, at__range=span, ops__isnull=False)
    # Each point is when its period began and ended, and its calls a second.
    points = [(each.at.timestamp() - each.seconds, each.at.timestamp(), each.ops or 0) for each in samples]
    for result in instance.watches.filter(created_at__range=span).values_list("result", flat=True)[:20]:
        for watched in result.get("watched_nodes", []):
            points += [(at - 1, at, ops) for at, ops, _ in watched["timeline"] if watched["address"] == node]
    points.sort(key=lambda point: point[1])
    before = [(end, ops) for _, end, ops in points if end <= change]
    after = [(end, ops) for start, end, ops in points if start >= change + SETTLING_SECONDS]
    if not (before or after):
        return None, f"The load of {node} was not measured around that time."
    was, now = (mean(ops for _, ops in side) if side else None for side in (before[-5:], after[:10]))
    sentence = f"The load of {node} {'after' if before else 'before'} the change has not been measured."
    if was is not None and now is not None:
        sentence = f"{node} went from {was:,.0f} to {now:,.0f} calls a second."
    marker = {"type": "line", "x0": _clock(moment), "x1": _clock(moment), "yref": "paper", "y0": 0, "y1": 1}
    marker["line"] = {"dash": "dash", "width": 1.5, "color": "var(--body-quiet-color)"}
    lines = _line("Before", before, line={"color": "var(--high)"}), _line("After", after, line={"color": "var(--good)"})
    return figure(*lines, showlegend=True, yaxis=_FROM_ZERO, shapes=[marker]), sentence
