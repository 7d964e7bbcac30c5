"""The figures of a scan's report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.urls import reverse

from keywatch import units
from keywatch.charts import Figure, byte_scale, figure, text
from scans.analysis.skew import SLOTS_PER_BAR
from scans.models import Instance, Observation, Scan

MOST_BARS = 12
MOST_TILES = 120
LONGEST_LABEL = 34


class Tile(NamedTuple):
    label: str
    bytes: int
    note: str
    url: str = ""
    # It stands for all that is too small to draw.
    is_rest: bool = False


def pattern_url(pattern: str, instance_id: int | None = None) -> str:
    """A pattern's page, in one instance or across the fleet."""
    scope = {"instance": instance_id} if instance_id else {}
    return f"{reverse('admin:console_pattern_drill')}?{urlencode({'pattern': pattern, **scope})}"


def of_report(scan: Scan, biggest: Sequence[Observation]) -> dict[str, Figure | None]:
    instance, report = scan.instance, scan.report
    return {
        "patterns": of_patterns(instance, report["patterns"]),
        "biggest": _biggest(biggest) if biggest else None,
        "sizes": _sizes(instance, report["sizes"]),
        "types": _types(instance, report["types"]) if report["types"] else None,
        "ttls": _ttls(instance, report["ttls"]) if report["ttls"] else None,
        **(_skew(report["skew"]) if report["skew"] else {}),
    }


def short_label(name: str) -> str:
    return text(name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…")


def _bars(
    labels: list[str],
    values: list[float],
    shown: list[str],
    links: list[str] | None = None,
    colours: list[str] | None = None,
    height: int = 250,
) -> Figure:
    """Horizontal, and placed by position, since two keys may share a cut label."""
    places = list(range(len(labels)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": values,
        "y": places,
        "text": shown,
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "none",
        "customdata": links,
        "marker": {"color": colours or "var(--series-1)"},
    }
    names = {"tickvals": places, "ticktext": labels, "range": [max(len(labels), 5) - 0.5, -0.5], "showgrid": False}
    return figure(
        bars,
        height=height,
        xaxis={"visible": False, "range": [0, max(values) * 1.3 or 1]},
        yaxis={**names, "ticklabelstandoff": 8},
        hovermode="y",
    )


def _columns(values: list[Any], hints: list[str], links: list[str] | None = None, **more: Any) -> dict[str, Any]:
    return {"type": "bar", "y": values, "hovertext": hints, "hoverinfo": "text", "customdata": links, **more}


def treemap(tiles: Sequence[Tile], height: int = 340) -> Figure:
    trace = {
        "type": "treemap",
        "ids": [str(place) for place in range(len(tiles))],
        "labels": [short_label(tile.label) for tile in tiles],
        "parents": [""] * len(tiles),
        "values": [tile.bytes for tile in tiles],
        "text": [units.size(tile.bytes) for tile in tiles],
        "hovertext": [f"{text(tile.label)}<br>{units.size(tile.bytes)} · {text(tile.note)}" for tile in tiles],
        "hoverinfo": "text",
        "customdata": [tile.url for tile in tiles],
        "textfont": {"color": "#fff", "size": 12},
        "marker": {
            "colors": [f"var(--series-{8 if tile.is_rest else 1 + place % 7})" for place, tile in enumerate(tiles)],
            "cornerradius": 4,
            "pad": dict.fromkeys("tlrb", 0),
            "line": {"color": "var(--card-bg)", "width": 2},
        },
        "pathbar": {"visible": False},
    }
    return figure(trace, height=height, margin=dict.fromkeys("tlrb", 0), uniformtext={"minsize": 9, "mode": "hide"})


def of_patterns(instance: Instance, patterns: Sequence[Mapping[str, Any]]) -> Figure:
    """Largest first. Each has `pattern`, `bytes` and `keys`."""
    rows, rest = patterns[:MOST_TILES], patterns[MOST_TILES:]
    tiles = [
        Tile(row["pattern"], row["bytes"], units.count(row["keys"], "key"), pattern_url(row["pattern"], instance.pk))
        for row in rows
    ]
    if rest:
        keys, size = (sum(row[name] for row in rest) for name in ("keys", "bytes"))
        label = units.count(len(rest), "smaller pattern")
        tiles.append(Tile(label, size, units.count(keys, "key"), instance.findings_url(), is_rest=True))
    return treemap(tiles)


def _biggest(biggest: Sequence[Observation]) -> Figure:
    return _bars(
        [short_label(seen.finding.label) for seen in biggest],
        [seen.bytes for seen in biggest],
        ["~" * seen.finding.estimated + units.size(seen.bytes) for seen in biggest],
        [seen.finding.get_absolute_url() for seen in biggest],
        [f"var(--{seen.finding.tone})" for seen in biggest],
        height=340,
    )


def _sizes(instance: Instance, sizes: list[dict[str, Any]]) -> Figure:
    starts = [row["from_bytes"] for row in sizes]
    hints = [
        f"{units.size(start)} to {units.size(2 * start)}<br>"
        f"{units.count(row['keys'], 'key')}, {units.size(row['bytes'])}"
        for start, row in zip(starts, sizes, strict=True)
    ]
    links = [instance.findings_url(bytes__gte=start, bytes__lt=2 * start) for start in starts]
    powers = [start.bit_length() - 1 for start in starts]
    ticks = list(range(powers[0], powers[-1] + 1, max((powers[-1] - powers[0]) // 4, 1)))
    return figure(
        _columns([row["keys"] for row in sizes], hints, links, x=powers, width=0.85),
        height=250,
        xaxis={"tickvals": ticks, "ticktext": [units.size(2**power) for power in ticks]},
        # A single key must still show as a bar.
        yaxis={"type": "log", "dtick": 1, "range": [-0.5, len(str(max(row["keys"] for row in sizes)))]},
        hovermode="x",
    )


def _types(instance: Instance, types: list[dict[str, Any]]) -> Figure:
    types = types[:MOST_BARS]
    return _bars(
        [short_label(row["type"]) for row in types],
        [row["bytes"] for row in types],
        [units.size(row["bytes"]) for row in types],
        [instance.findings_url(type=row["type"]) for row in types],
    )


def _ttls(instance: Instance, ttls: list[dict[str, Any]]) -> Figure:
    return _bars(
        [row["ttl"] for row in ttls],
        [row["keys"] for row in ttls],
        [f"{row['keys']:,}" for row in ttls],
        [instance.findings_url(ttl=place) for place in range(len(ttls))],
        ["var(--series-3)"] + ["var(--series-1)"] * (len(ttls) - 1),
    )


def _skew(skew: dict[str, Any]) -> dict[str, Figure | None]:
    nodes = skew["nodes"]
    names, height = [short_label(node["node"]) for node in nodes], 16 + 24 * max(len(nodes), 5)

    def per_node(measure: str, show: Any) -> Figure | None:
        values = [node[measure] for node in nodes]
        return None if None in values else _bars(names, values, list(map(show, values)), height=height)

    divisor, unit = byte_scale(max(skew["slot_bytes"]))
    starts = range(0, SLOTS_PER_BAR * len(skew["slot_bytes"]), SLOTS_PER_BAR)
    hints = [
        f"Slots {start}-{start + SLOTS_PER_BAR - 1}<br>{units.count(keys, 'key')}, {units.size(size)}"
        for start, keys, size in zip(starts, skew["slot_keys"], skew["slot_bytes"], strict=True)
    ]

    def per_slot(values: list[float], suffix: str) -> Figure:
        layout: dict[str, Any] = {"bargap": 0, "barcornerradius": 0, "hovermode": "x"}
        return figure(_columns(values, hints, x=list(starts)), height=180, yaxis={"ticksuffix": suffix}, **layout)

    return {
        "node_bytes": per_node("bytes", units.size),
        "node_keys": per_node("keys", "{:,}".format),
        "node_load": per_node("ops_per_second", "{:,}".format),
        "slot_bytes": per_slot([size / divisor for size in skew["slot_bytes"]], f" {unit}"),
        "slot_keys": per_slot(skew["slot_keys"], ""),
    }
