"""`keywatch scan URL --hot SECONDS`."""

from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from keywatch import keynames
from keywatch.servers.pacing import GENTLE, Pace
from keywatch.servers.target import Target
from scans.analysis.report import Report
from scans.hot import wording
from scans.hot.deployment import check_seconds, watch_deployment
from scans.hot.merging import HotKey
from scans.hot.node_watch import Options
from scans.hot.ranking import Ranking
from scans.hot.sightings import SOURCES

__all__ = ["Result", "check_seconds", "watch"]
MOST_ROWS = 20
_COLUMNS = {"ops_per_second": "Calls/s", "bytes_per_second": "Traffic", "share": "Of its node", "lfu_counter": "LFU"}


@dataclass
class Result:
    ranking: Ranking
    report: Report

    @property
    def complete(self) -> bool:
        return self.ranking.complete

    @property
    def gaps(self) -> list[str]:
        return self.ranking.gaps

    def to_json(self) -> dict[str, Any]:
        return {
            **self.ranking.to_json(),
            "complete": self.complete and self.report.complete,
            "gaps": [*self.report.gaps, *self.gaps],
            "hot_keys_checked": any(view.sightings for view in self.ranking.views),
        }

    def print(self, console: Console) -> None:
        hot, data = self.ranking.hot_keys, self.ranking.to_json()
        if hot:
            console.print(_keys(f"Hot keys ({len(hot)})", hot))
        elif self.complete:
            console.print("No key was over a threshold for hot keys while it was watched.")
        if others := self.ranking.other_keys[: max(10 - len(hot), 0)]:
            console.print(_keys("Busiest of the other keys", others))
        for name in ("pattern", "slot"):
            if groups := data[f"hot_{name}s"][:5]:
                table = _table(f"Busiest {name}s", name.title(), "Calls/s")
                for group in groups:
                    table.add_row(Text(str(group[name])), f"{'≥ ' * group['floor']}{group['ops_per_second']:,.0f}")
                console.print(table)
        for note in self.ranking.notes:
            console.print(Text(note))
        for gap in self.gaps:
            console.print(Text(f"Incomplete: {gap}", "yellow"))


def watch(target: Target, seconds: float, allow_monitor: bool, report: Report, pace: Pace = GENTLE) -> Result:
    check_seconds(seconds)
    ranking, _ = watch_deployment(target, Options(seconds, allow_monitor, pace=pace), report.thresholds)
    return Result(ranking, report)


def _table(title: str, first: str, *others: str) -> Table:
    table = Table(title=f"\n{title}", title_justify="left", title_style="bold", box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for name in others:
        table.add_column(name, justify="right")
    return table


def _keys(title: str, keys: list[HotKey]) -> Table:
    rows = [wording.figures(key) for key in keys[:MOST_ROWS]]
    columns = [name for name in _COLUMNS if any(name in row for row in rows)]
    table = _table(title, "Key", *(_COLUMNS[name] for name in columns), "Source")
    for key, row in zip(keys, rows, strict=False):
        marks = [f"db {key.db}"] * bool(key.db) + ["big"] * key.big + ["missing"] * bool(key.missing)
        name = Text.assemble(keynames.show(key.name, 120), (f" ({', '.join(marks)})" if marks else "", "yellow"))
        sources = dict.fromkeys(SOURCES[source.rstrip("~")] for source in key.sources.values())
        table.add_row(name, *(row.get(column, ("",))[0] for column in columns), ", ".join(sources))
    return table
