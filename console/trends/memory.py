"""Each primary's used memory, and when it reaches maxmemory. A cluster is full as soon as one node is."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from console.models import InstanceTrend, NodeTrend
from console.trends import forecast
from console.trends.series import DAY, Basis, Point, merge
from scans.models import LoadSample, WatchedNode

# As eviction counts it: without the buffers of replication.
USED = F("data") + Coalesce("client_buffers", 0.0) + Coalesce("overhead", 0.0)
RENEWED_EVERY = timedelta(hours=1)


def primaries(instance_ids: Collection[int]) -> dict[int, list[Any]]:
    """By instance, those that it named when it last answered. Each has `used` and `limit`, or None."""
    last = LoadSample.objects.filter(node=OuterRef("pk")).order_by("-at").annotate(used=USED)
    nodes = WatchedNode.objects.filter(instance__in=instance_ids).select_related("trend")
    rows = list(nodes.annotate(used=Subquery(last.values("used")[:1]), limit=Subquery(last.values("maxmemory")[:1])))
    newest = {node.instance_id: node.polled_at for node in sorted(rows, key=lambda node: node.polled_at)}
    found = defaultdict(list)
    for node in rows:
        if node.is_primary and node.polled_at == newest[node.instance_id]:
            found[node.instance_id].append(node)
    return found


def full_at(node: Any) -> datetime | None:
    """Of one of `primaries`. A forecast is void once maxmemory has been changed, or reached."""
    trend = getattr(node, "trend", None)
    return trend.full_at if trend and trend.limit == node.limit and (node.used or 0) < node.limit else None


def renew_due(instance_ids: Collection[int], *, every_node: bool = False) -> None:
    nodes = WatchedNode.objects.filter(instance__in=instance_ids, is_primary=True).select_related("trend")
    if not every_node:
        nodes = nodes.filter(Q(trend=None) | Q(trend__read_until__lt=timezone.now() - RENEWED_EVERY))
    due = list(nodes)
    scanned = InstanceTrend.objects.in_bulk({node.instance_id for node in due})
    trends = [_renewed(node, scanned[node.instance_id].points if node.instance_id in scanned else []) for node in due]
    NodeTrend.objects.bulk_create(
        trends,
        update_conflicts=True,
        unique_fields=["node"],
        update_fields=["series", "read_until", "full_at", "limit"],
    )


def line_of(peaks: list[Point], scanned: list[Point]) -> forecast.Line | None:
    """Today's peak may be yet to come, so today is left out."""
    now = timezone.now().timestamp()
    live = [point for point in scanned if point.basis.method != "file"]
    past = [peak._replace(basis=_basis_on(peak.at // DAY, live)) for peak in peaks if peak.at // DAY < now // DAY]
    return forecast.steady_line(past, now)


def _renewed(node: WatchedNode, scanned: list[Point]) -> NodeTrend:
    now, trend = timezone.now(), getattr(node, "trend", None) or NodeTrend(node=node)
    samples = node.samples.exclude(data=None)
    if trend.read_until:
        # A sample is dated by when it was taken, and stored up to a poll later.
        samples = samples.filter(at__gte=trend.read_until - timedelta(minutes=5))
    peaks = {point.at // DAY: point for point in trend.points}
    for at, used, limit in samples.annotate(used=USED).values_list("at", "used", "maxmemory"):
        point = Point(int(at.timestamp()), int(used), int(limit or 0))
        peaks[point.at // DAY] = max(point, peaks.get(point.at // DAY, point), key=lambda each: each.bytes)
        trend.limit = point.amount
    trend.set_points(merge(peaks.values()))
    line = line_of(trend.points, scanned) if trend.limit else None
    trend.read_until, trend.full_at = now, line.reaches(trend.limit) if line else None
    return trend


def _basis_on(day: int, scans: list[Point]) -> Basis:
    """Only scans note the version. Between two that differ, any day may be the day of the upgrade."""
    first, last = (bisect_left(scans, edge * DAY, key=lambda point: point.at) for edge in (day, day + 1))
    around = {point.basis._replace(method="live") for point in scans[max(first - 1, 0) : last + 1]}
    return Basis(version=f"day {day}") if len(around) > 1 else next(iter(around), Basis())
