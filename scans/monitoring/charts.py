"""Figures for the load page."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from keywatch.charts import Figure, byte_scale, figure, text
from scans.models import LoadSample

MEMORY_PARTS = {
    "data": ("Data", "var(--series-1)"),
    "client_buffers": ("Client buffers", "var(--series-3)"),
    "replica_buffers": ("Replica buffers", "var(--series-2)"),
    "overhead": ("Server overhead", "var(--series-8)"),
    "fragmentation": ("Fragmentation", "var(--series-4)"),
}
# With fewer points than this a line alone may be too short to see.
FEW_POINTS = 30

Samples = Sequence[LoadSample]


def _points(samples: Samples, name: str) -> Iterator[tuple[datetime, float | None]]:
    """With a hole wherever polls are missing, so that an outage is not drawn as a line."""
    for earlier, sample in zip([None, *samples], samples, strict=False):
        if earlier and (sample.at - earlier.at).total_seconds() > 2.5 * earlier.seconds:
            yield earlier.at + timedelta(seconds=1), None
            yield sample.at - timedelta(seconds=1), None
        yield sample.at, getattr(sample, name)


def _trace(samples: Samples, name: str, label: str, divisor: float = 1, **style: Any) -> dict[str, Any]:
    points = list(_points(samples, name))
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(points) < FEW_POINTS else "lines",
        "name": text(label),
        "x": [f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S}" for at, _ in points],
        "y": [None if value is None else round(value / divisor, 3) for _, value in points],
        "line": {"width": 1.5},
        **style,
    }


def _over_time(traces: list[dict[str, Any]], suffix: str = "", height: int = 240) -> Figure:
    axis = {"rangemode": "tozero", "ticksuffix": suffix, "hoverformat": ",.1f"}
    legend = {"traceorder": "normal"}
    return figure(*traces, height=height, hovermode="x unified", showlegend=True, legend=legend, yaxis=axis)


def per_node(samples_by_node: dict[str, Samples], name: str, divisor: float = 1, suffix: str = "") -> Figure:
    return _over_time([_trace(samples, name, node, divisor) for node, samples in samples_by_node.items()], suffix)


def traffic(samples: Samples) -> Figure:
    divisor, unit = byte_scale(max((max(each.bytes_in or 0, each.bytes_out or 0) for each in samples), default=0))
    lines = {"bytes_out": "Sent", "bytes_in": "Received"}
    return _over_time([_trace(samples, name, label, divisor) for name, label in lines.items()], f" {unit}/s")


def removals(samples: Samples) -> Figure:
    return _over_time([_trace(samples, "expirations", "Expired"), _trace(samples, "evictions", "Evicted")])


def _in_all(sample: LoadSample) -> float:
    return float(sum(getattr(sample, name) or 0 for name in MEMORY_PARTS))


def memory_over_time(samples: Samples) -> Figure:
    most = max(map(_in_all, samples), default=0)
    divisor, unit = byte_scale(most)
    traces = [
        _trace(samples, name, label, divisor, stackgroup="memory", line={"width": 1, "color": colour})
        for name, (label, colour) in MEMORY_PARTS.items()
        if any(getattr(sample, name) is not None for sample in samples)
    ]
    # A limit that is far away would flatten the rest.
    if samples and 0 < (samples[-1].maxmemory or 0) < 3 * most:
        line = {"width": 1.5, "dash": "dash", "color": "var(--critical)"}
        traces.append(_trace(samples, "maxmemory", "maxmemory", divisor, line=line, mode="lines"))
    return _over_time(traces, f" {unit}", height=300)


def memory_by_node(latest: dict[str, LoadSample]) -> Figure:
    divisor, unit = byte_scale(max(map(_in_all, latest.values()), default=0))
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": label,
            "y": [text(node) for node in latest],
            "x": [(getattr(sample, name) or 0) / divisor for sample in latest.values()],
            "marker": {"color": colour},
        }
        for name, (label, colour) in MEMORY_PARTS.items()
    ]
    return figure(
        *bars,
        height=180 + 24 * len(latest),
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis={"ticksuffix": f" {unit}", "hoverformat": ",.1f"},
        yaxis={"type": "category", "autorange": "reversed"},
    )
