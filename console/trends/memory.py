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
from remediation.models import Remediation, State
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
    trend, limit = getattr(node, "trend", None), int(node.limit or 0)
    return trend.full_at if trend and trend.limit == limit and (node.used or 0) < limit else None


def renew_due(instance_ids: Collection[int], *, every_node: bool = False) -> None:
    nodes = WatchedNode.objects.filter(instance__in=instance_ids, is_primary=True).select_related("trend")
    freed = _freed_lately(instance_ids)
    if not every_node:
        is_old = Q(trend=None) | Q(trend__read_until__lt=timezone.now() - RENEWED_EVERY)
        just_now = [pk for pk, own in freed.items() if max(own)[0] > timezone.now() - RENEWED_EVERY]
        nodes = nodes.filter(is_old | Q(instance__in=just_now))
    due = list(nodes)
    scanned = {each.pk: each.points for each in InstanceTrend.objects.filter(pk__in={node.instance_id for node in due})}
    trends = [_with_new_peaks(node) for node in due]
    for node, trend in zip(due, trends, strict=True):
        trend.full_at = _forecast(trend, scanned.get(node.instance_id, []), freed.get(node.instance_id, []))
    NodeTrend.objects.bulk_create(
        trends,
        update_conflicts=True,
        unique_fields=["node"],
        update_fields=["series", "read_until", "full_at", "limit"],
    )


def _freed_lately(instance_ids: Collection[int]) -> dict[int, list[tuple[datetime, int]]]:
    since = timezone.now() - timedelta(days=2)
    done = Remediation.objects.filter(instance__in=instance_ids, state=State.SUCCEEDED, finished_at__gte=since)
    freed = defaultdict(list)
    for pk, at, size in done.filter(freed_bytes__gt=0).values_list("instance", "finished_at", "freed_bytes"):
        freed[pk].append((at or since, size))
    return freed


def _forecast(trend: NodeTrend, scanned: list[Point], freed: list[tuple[datetime, int]]) -> datetime | None:
    """Today's peak may be yet to come, so today is left out. What remedies have freed since the last peak counts."""
    now = timezone.now().timestamp()
    live = [point for point in scanned if point.basis.method != "file"]
    past = [peak for peak in trend.points if now - forecast.STALE_DAYS * DAY <= peak.at < now // DAY * DAY]
    line = forecast.steady_line([peak._replace(basis=_basis_on(peak.at // DAY, live)) for peak in past], now)
    # A node that has not answered for days may have stopped growing.
    if not (line and trend.limit) or now - line.at > 3 * DAY:
        return None
    return line.reaches(trend.limit + sum(size for at, size in freed if at.timestamp() > line.at))


def _with_new_peaks(node: WatchedNode) -> NodeTrend:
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
    trend.read_until = now
    return trend


def _basis_on(day: int, scans: list[Point]) -> Basis:
    """Only scans note the version. Between two that differ, any day may be the day of the upgrade."""
    first, last = (bisect_left(scans, edge * DAY, key=lambda point: point.at) for edge in (day, day + 1))
    around = {point.basis._replace(method="live") for point in scans[max(first - 1, 0) : last + 1]}
    return Basis(version=f"day {day}") if len(around) > 1 else next(iter(around), Basis())
