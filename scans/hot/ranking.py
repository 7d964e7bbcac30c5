"""One ranking from every node and source, with what could not be seen."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from keywatch import keynames
from keywatch.servers.slots import slot_of
from keywatch_client.rules import OWN_PREFIX
from scans.analysis.shapes import polish, rough_shapes
from scans.analysis.thresholds import Thresholds
from scans.hot.limits import HotLimits
from scans.hot.lookup import Lookup
from scans.hot.merging import HotKey, merge
from scans.hot.sightings import HOTKEYS, LFU, MONITOR, MOST_KEYS, REPORTS, NodeView, Sighting

FORMAT = 1
MOST_HOT_KEYS = 500
# Of keys under every threshold, and of patterns and slots.
MOST_OTHERS = 10
NO_REPORTS = "Applications can report their own keys, with keywatch_client or one HTTP call."


@dataclass
class Ranking:
    # Those over a threshold come first.
    keys: list[HotKey] = field(default_factory=list)
    views: list[NodeView] = field(default_factory=list)
    has_reports: bool = False
    is_cluster: bool = False
    misses_nodes: bool = False
    gaps: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def notes(self) -> list[str]:
        return [
            f"{view.address} gave only LFU counters. They have no rates, and a key needs some 45,000 calls to reach "
            f"100, so one that has just turned hot may be under the threshold. {view.unused.get(MONITOR, '')}".strip()
            for view in self.views
            if view.is_covered and not view.has_rates
        ]

    @property
    def hot_keys(self) -> list[HotKey]:
        return [key for key in self.keys if key.exceeds][:MOST_HOT_KEYS]

    @property
    def other_keys(self) -> list[HotKey]:
        """A key that applications are cooling stays in view, however little of its load is left."""
        others = [key for key in self.keys if not key.exceeds]
        return [key for at, key in enumerate(others) if at < MOST_OTHERS or key.absorbed_per_second]

    def to_json(self) -> dict[str, Any]:
        patterns = [{"pattern": keynames.show(name), **figures} for name, figures in self._groups("patterns")]
        slots = [{"slot": slot, **figures} for slot, figures in self._groups("slots")] if self.is_cluster else []
        return {
            "format": FORMAT,
            "complete": self.complete,
            "gaps": self.gaps,
            "hot_keys": [key.to_json() for key in self.hot_keys],
            "hot_keys_cut": self.is_cut,
            "hot_notes": self.notes,
            "other_busy_keys": [key.to_json() for key in self.other_keys],
            "hot_patterns": patterns,
            "hot_slots": slots,
            "watched_nodes": [self._describe(view) for view in self.views],
        }

    @property
    def is_cut(self) -> bool:
        """Whether some source's list was full of hot keys to its end, so that more may lie beyond it."""
        hot = {key.name for key in self.keys if key.exceeds}
        lists = [found for view in self.views for found in view.sightings.values() if len(found) >= MOST_KEYS // 2]
        return len(hot) > MOST_HOT_KEYS or any(all(each.name in hot for each in found) for found in lists)

    def would_have_seen(self, source: str) -> bool:
        """Whether a key that this source once found hot would have been found again, if it still were."""
        if self.is_cut or self.misses_nodes or any(view.problem for view in self.views):
            return False
        if source == LFU:
            return all(view.is_covered and not view.lfu_cut for view in self.views)
        return all(view.has_rates for view in self.views) or (source == REPORTS and self.has_reports)

    def _describe(self, view: NodeView) -> dict[str, Any]:
        unused = {source: why for source, why in view.unused.items() if source not in view.sightings}
        return {
            "address": view.address,
            "is_primary": view.is_primary,
            "shard": view.shard,
            "load": view.load and asdict(view.load),
            "timeline": view.timeline,
            "sources": [*view.sightings, *[REPORTS] * self.has_reports],
            "unused": unused | ({} if self.has_reports else {REPORTS: NO_REPORTS}),
            "problem": view.problem,
        }

    def _groups(self, kind: str) -> list[tuple[Any, dict[str, Any]]]:
        """Bursts see every key of a group. From other sources only the listed keys add up, which is a floor."""
        rates: dict[Any, float] = defaultdict(float)
        floors = set()
        sampled = {view.address for view in self.views if MONITOR in view.sightings}
        for view in self.views:
            for group, rate in getattr(view, kind).items():
                rates[group] += rate
        names = [key.name for key in self.keys]
        groups: list[Any] = [*map(polish, rough_shapes(names))] if kind == "patterns" else [*map(slot_of, names)]
        for key, group in zip(self.keys, groups, strict=True):
            if rate := sum(ops for address, ops in key.nodes.items() if address not in sampled):
                rates[group] += rate
                floors.add(group)
        total = sum(view.load.ops for view in self.views if view.load)
        return [
            (
                group,
                {"ops_per_second": rate, "share": min(rate / total, 1) if total else None, "floor": group in floors},
            )
            for group, rate in sorted(rates.items(), key=lambda item: -item[1])[:MOST_OTHERS]
            if rate >= 1
        ]


def rank(
    views: list[NodeView], reported: list[Sighting] | None, lookup: Lookup, limits: HotLimits, thresholds: Thresholds
) -> Ranking:
    """`reported` is None where no application reports."""
    seen: dict[tuple[int, bytes], list[tuple[NodeView, Sighting]]] = defaultdict(list)
    by_address = {view.address: view for view in views}
    pairs = [
        (view, each) for source in (MONITOR, LFU, HOTKEYS) for view in views for each in view.sightings.get(source, [])
    ]
    owners = [by_address.get(lookup.owner(each.name)) or NodeView("", True) for each in reported or []]
    databases: dict[bytes, int] = {}
    for view, each in [*zip(owners, reported or [], strict=True), *pairs]:
        db = databases.get(each.name) if each.db is None else each.db
        db = lookup.database_of(each.name) if db is None else db
        if db is not None:
            databases.setdefault(each.name, db)
            seen[db, each.name].append((view, each))
    keys = [merge(name, lookup.facts(db, name), pairs, limits, thresholds) for (db, name), pairs in seen.items()]
    for key in keys:
        # Rules and copies are the cure, and a timer's stream does not exist.
        if key.name.startswith(OWN_PREFIX):
            key.exceeds = []
    keys = [key for key in keys if not key.name.startswith((b"keywatch:never:", b"keywatch:probe"))]
    ranking = Ranking(sorted(keys, key=lambda key: key.rank, reverse=True), views, reported is not None)
    ranking.gaps = [gap for view in views if (gap := _gap(view, ranking.has_reports))]
    return ranking


def _gap(view: NodeView, has_reports: bool) -> str:
    if view.problem or view.is_covered:
        return view.problem
    if view.lfu_cut:
        return f"On {view.address}, {view.lfu_cut}. A hot key may be among the others."
    cures = " ".join([*view.unused.values(), *[NO_REPORTS] * (not has_reports)])
    if has_reports:
        return f"On {view.address}, only the traffic of applications that report was seen. {cures}"
    return f"No source of hot keys can be used on {view.address} just now. {cures}"
