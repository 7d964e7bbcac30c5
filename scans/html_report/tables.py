"""The report's lists. Each takes rows as `keywatch scan --json` prints them."""

from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from keywatch import units
from scans.analysis import cost
from scans.analysis.advice.words import length_in_words, ttl_in_words
from scans.html_report.markup import cut, tag

MOST_ROWS = 1000
Row = dict[str, Any]
# A heading that starts with > is over numbers.
Columns = dict[str, Callable[[Row], Element | str]]


def keys(rows: Sequence[Row], total: int, *, are_big: bool) -> Element | None:
    columns: Columns = {
        "Key": lambda row: _name(row["key"]),
        **({"Severity": _severity} if are_big else {}),
        ">DB": lambda row: str(row["db"]),
        "Type": lambda row: row["type"],
        ">Size": lambda row: "~" * row["bytes_estimated"] + units.size(row["bytes"]),
        ">Length": lambda row: length_in_words(row["type"], row["length"]),
        ">TTL": lambda row: ttl_in_words(row["ttl_ms"]),
        ">A whole read blocks": lambda row: (
            "~" + units.duration(cost.read_seconds(row["type"], row["length"], row["bytes"]))
        ),
    }
    return _table(columns, rows, total)


def hot_keys(rows: Sequence[Row]) -> Element | None:
    columns: Columns = {
        "Key": lambda row: _name(row["key"]),
        "Severity": _severity,
        ">Calls a second": lambda row: _figure(row["ops_per_second"], "{:,.0f}".format),
        ">Traffic a second": lambda row: _figure(row["bytes_per_second"], units.size),
        ">LFU counter": lambda row: _figure(row["lfu_counter"], str),
        "Node": lambda row: row["node"],
        "Source": lambda row: row["source"],
    }
    return _table(columns, rows, len(rows))


def patterns(rows: Sequence[Row]) -> Element | None:
    columns: Columns = {
        "Pattern": lambda row: _name(row["pattern"]),
        "Mostly": lambda row: row["type"],
        ">Keys": lambda row: f"{row['keys']:,}" + " (crowded)" * row["crowded"],
        ">Size": lambda row: units.size(row["bytes"]),
        ">Without a TTL": lambda row: "~" * row["ttl_sampled"] + _figure(row["no_ttl_share"], "{:.0%}".format),
    }
    return _table(columns, rows, len(rows))


def _table(columns: Columns, rows: Sequence[Row], total: int) -> Element | None:
    if not (shown := rows[:MOST_ROWS]):
        return None
    styles = {title: {"class_": "number"} if title[0] == ">" else {} for title in columns}
    head = tag("tr", *(tag("th", title.lstrip(">"), scope="col", **styles[title]) for title in columns))
    body = [tag("tr", *(tag("td", cell(row), **styles[title]) for title, cell in columns.items())) for row in shown]
    caption = tag("caption", f"The first {len(shown):,} of {total:,}.") if total > len(shown) else None
    return tag("div", tag("table", caption, tag("thead", head), tag("tbody", *body)), class_="scroll", tabindex=0)


def _name(text: str) -> Element:
    return tag("code", cut(text, 400))


def _severity(row: Row) -> Element:
    return tag("span", row["severity"].title(), class_=f"pill {row['severity']}")


def _figure(value: float | None, show: Callable[[float], str]) -> str:
    return "unknown" if value is None else show(value)
