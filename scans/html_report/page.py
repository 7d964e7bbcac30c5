from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from keywatch import units
from scans.html_report import charts, tables
from scans.html_report.charts import MOST_TILES, Amount
from scans.html_report.markup import card, tag

FORMAT = 1
MOST_BARS = 15
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
Report = dict[str, Any]


def render(report: Report, title: str, at: datetime, db: int | None = None) -> str:
    """`report` is as `keywatch scan --json` prints it, with the glob as `match` if there was one. `at` is in UTC."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"Keywatch, report format {FORMAT}"),
        tag("title", f"{title} · Keywatch"),
        tag("style", Path(__file__).with_name("report.css").read_text()),
    )
    scope = [f"As of {at:%Y-%m-%d %H:%M} UTC"]
    scope += [f"only keys like {report['match']}"] if report.get("match") else []
    scope += [] if db is None else [f"only database {db}"]
    scope += [f"read from the {source['role']} {source['node']}" for source in report.get("sources", [])]
    header = tag("header", tag("h1", title), tag("p", " · ".join(scope)))
    footer = tag("p", "Made by Keywatch. ~ marks an estimate.")
    main = tag("main", header, *_caveats(report), _tiles(report), *_findings(report), *_keyspace(report), footer)
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, tag('body', main), lang='en'), 'unicode', method='html')}\n"


def _caveats(report: Report) -> list[Element]:
    gaps = [tag("p", f"Incomplete: {gap}", class_="notice critical") for gap in report["gaps"]]
    return gaps + [tag("p", note, class_="notice") for note in report.get("notes", [])]


def _tiles(report: Report) -> Element:
    sampled = report.get("sampled", False)
    figures = {
        "scan": "Complete" if report["complete"] else "Incomplete" if report["gaps"] else "Sample",
        "keys": "~" * sampled + f"{report.get('keys', report['keys_scanned']):,}",
        "in keys and values": "~" * (sampled or report.get("sizes_estimated", False)) + units.size(report["bytes"]),
        "over a threshold": f"{report['big_key_count']:,}",
        **({"hot": f"{len(report['hot_keys']):,}"} if report.get("hot_keys_checked") else {}),
    }
    tiles = [tag("div", tag("b", figure), tag("span", label)) for label, figure in figures.items()]
    return tag("div", *tiles, class_="tiles")


def _findings(report: Report) -> list[Element | None]:
    big, near = report["big_keys"], report["near_keys"]
    biggest = [
        Amount(key["key"], key["bytes"], units.size(key["bytes"]), key["severity"])
        for key in sorted(big, key=lambda key: -key["bytes"])[:MOST_BARS]
    ]
    listed = tables.keys(big, report["big_key_count"], are_big=True)
    if report["big_key_count"] and not big:
        listed = tag("p", "The keys of this scan are no longer kept.")
    elif not big:
        listed = tag("p", "No key is over a threshold." if report["complete"] else "No big key among those seen.")
    return [
        card("Memory by pattern", charts.treemap(_tiled(report.get("patterns", [])), "Treemap of memory by pattern")),
        card("Biggest keys, coloured by severity", charts.bars(biggest)),
        card("Big keys, worst first", listed),
        card("Hot keys", tables.hot_keys(report.get("hot_keys", []))),
        card("Nearing a threshold", tables.keys(near[:MOST_BARS], len(near), are_big=False)),
    ]


def _tiled(patterns: list[dict[str, Any]]) -> list[Amount]:
    sizes = [(row["pattern"], row["bytes"]) for row in patterns[:MOST_TILES]]
    sizes.append(("All other patterns", sum(row["bytes"] for row in patterns[MOST_TILES:])))
    return [Amount(label, size, units.size(size)) for label, size in sizes]


def _keyspace(report: Report) -> list[Element | None]:
    sizes = [_keys(f"From {units.size(row['from_bytes'])}", row) for row in report.get("sizes", [])]
    types = [_bytes(row["type"], row) for row in report.get("types", [])]
    ttls = [_keys(row["ttl"], row) for row in report.get("ttls", [])]
    estimated, skew = ", estimated" * report.get("types_and_ttls_sampled", False), report.get("skew") or {}
    nodes = [_bytes(row["node"], row) for row in skew.get("nodes", [])]
    columns = [
        card("Keys by size", charts.bars(sizes)),
        card(f"Memory by type{estimated}", charts.bars(types)),
        card(f"Keys by TTL{estimated}", charts.bars(ttls)),
    ]
    return [
        tag("div", *columns, class_="columns"),
        card("Memory by node", charts.bars(nodes), *(tag("p", cause) for cause in skew.get("causes", []))),
        card("Patterns", tables.patterns(report.get("patterns", []))),
    ]


def _keys(label: str, row: dict[str, Any]) -> Amount:
    return Amount(label, row["keys"], f"{row['keys']:,}")


def _bytes(label: str, row: dict[str, Any]) -> Amount:
    return Amount(label, row["bytes"], units.size(row["bytes"]))
