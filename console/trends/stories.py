"""All that is told of one instance's, pattern's or key's history, for pages and API alike."""

from copy import copy
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from django.utils import timezone

from console import wording
from console.models import InstanceTrend, PatternTrend
from console.trends import forecast, keys, marks, memory
from console.trends.filing import digest_of
from console.trends.marks import Mark
from console.trends.series import DAY, Point
from scans.models import Finding, Instance


@dataclass(frozen=True)
class Limit:
    value: int
    # "bytes", or a plural such as "fields".
    unit: str
    measure: forecast.Measure
    # None where the history supports no forecast.
    reached_at: datetime | None
    sentence: str


@dataclass
class Story:
    points: list[Point]
    marks: list[Mark]
    # What a point's `amount` counts.
    unit: str = "keys"
    limit: Limit | None = None
    title: str = ""

    def __post_init__(self) -> None:
        self.growth = forecast.growth(self.points, timezone.now().timestamp())

    def last(self, days: int | None) -> "Story":
        """Growth and forecast stay those of the whole."""
        if not days:
            return self
        part, since = copy(self), timezone.now().timestamp() - days * DAY
        part.points = [point for point in self.points if point.at >= since]
        part.marks = [mark for mark in self.marks if mark.at.timestamp() >= since]
        return part


def of_instance(instance: Instance) -> Story:
    trend = InstanceTrend.objects.filter(instance=instance).first()
    points = trend.points if trend else []
    return Story(points, marks.of_instance(instance.pk, points))


def of_pattern(instance: Instance, pattern: str) -> Story:
    trend = PatternTrend.objects.filter(instance=instance, digest=digest_of(pattern)).first()
    points, crowded = trend.points if trend else [], instance.thresholds().pattern_keys
    line = forecast.steady_line(points, timezone.now().timestamp(), "amount") if trend and trend.keys else None
    at = line.reaches(crowded) if line else None
    limit = Limit(crowded, "keys", "amount", at, wording.crossing(crowded, "keys", at)) if at else None
    return Story(points, marks.of_pattern(instance.pk, pattern, points), limit=limit)


def of_finding(finding: Finding) -> Story | None:
    """None for the kinds that have no size."""
    if finding.kind == Finding.Kind.PATTERN:
        return of_pattern(finding.instance, finding.pattern)
    if finding.kind != Finding.Kind.BIG_KEY:
        return None
    points = keys.history(finding)
    near, limit = keys.forecast_of(finding, points), None
    if near.rank is not None:
        limit = Limit(near.limit, near.unit, cast(forecast.Measure, near.measure), near.crosses_at, near.sentence)
    return Story(points, marks.of_key(finding, points), wording.unit_of_length(finding.type), limit)


def of_memory(instance: Instance, whole: Story) -> list[Story]:
    """One for each primary: the first to fill, and then the fullest."""
    ranked = []
    for node in memory.primaries([instance.pk])[instance.pk]:
        points = node.trend.points if hasattr(node, "trend") else []
        at = memory.full_at(node)
        sentence = wording.filling(at) if at else ""
        limit = Limit(int(node.limit), "bytes", "bytes", at, sentence) if node.limit else None
        own = [mark for mark in whole.marks if points and mark.at >= points[0].moment]
        place = at.timestamp() if at else float("inf"), -(node.used or 0) / (node.limit or 2**62)
        ranked.append((place, Story(points, own, limit=limit, title=node.address)))
    return [story for _, story in sorted(ranked, key=lambda each: each[0]) if story.points]
