"""A key's history is its observations, and what retention has folded into its trend."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from heapq import nlargest

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from console import wording
from console.models import KeyForecast, KeyTrend
from console.trends import forecast
from console.trends.series import Point, basis_of, merge
from remediation.models import Remediation
from scans.models import Finding, Instance, Observation, Scan
from scans.models.finding import descending

# A key cannot have grown by more than its size, so the fastest growers are among the largest.
LARGEST_EXAMINED, FASTEST_KEPT, MOST_NEAR = 300, 20, 2000
# As a rank, later than any date.
NO_FORECAST = 1e10
_BATCH = 200


def history(finding: Finding) -> list[Point]:
    folded = KeyTrend.objects.filter(finding=finding).first()
    return merge(folded.points if folded else [], _points(finding.observations.all())[finding.pk])


def forecast_of(finding: Finding, points: list[Point]) -> KeyForecast:
    """Not saved."""
    now = timezone.now().timestamp()
    row = KeyForecast(finding=finding, instance_id=finding.instance_id, growth=forecast.growth(points, now))
    if finding.state != Finding.State.NEAR:
        return row
    for name, limit in finding.details.get("nearing", {}).items():
        by_length = name == "length"
        value = (finding.length or 0) if by_length else finding.bytes
        measure: forecast.Measure = "amount" if by_length else "bytes"
        line = forecast.steady_line(points, now, measure)
        crosses_at = line.reaches(limit) if line else None
        rank = crosses_at.timestamp() if crosses_at else NO_FORECAST * (2 - value / max(limit, 1))
        if row.rank is None or rank < row.rank:
            row.value, row.limit, row.crosses_at, row.rank = value, limit, crosses_at, rank
            row.measure, row.unit = measure, wording.unit_of_length(finding.type) if by_length else "bytes"
    return row


def renew_forecasts(instance: Instance) -> None:
    keys = instance.findings.filter(kind=Finding.Kind.BIG_KEY)
    keys = keys.only("instance", "state", "type", "bytes", "length", "details")
    near = keys.filter(state=Finding.State.NEAR).order_by("-last_seen_at")[:MOST_NEAR]
    examined = [*near, *keys.filter(state=Finding.State.OPEN).order_by(*descending("bytes"))[:LARGEST_EXAMINED]]
    since = timezone.now() - timedelta(days=forecast.STALE_DAYS)
    rows = []
    for start in range(0, len(examined), _BATCH):
        rows += _forecasts(examined[start : start + _BATCH], since)
    growing = [row for row in rows if row.rank is None and (row.growth or 0) > 0]
    kept = [row for row in rows if row.rank is not None] + nlargest(FASTEST_KEPT, growing, lambda row: row.growth or 0)
    with transaction.atomic():
        KeyForecast.objects.filter(instance=instance).delete()
        KeyForecast.objects.bulk_create(kept)


def forget_remedied() -> None:
    """A key that a remedy has just dealt with must not wait for the next scan to leave the lists."""
    remedied = Remediation.objects.filter(finished_at__gte=timezone.now() - timedelta(hours=1)).values("instance")
    KeyForecast.objects.filter(instance__in=remedied, finding__state=Finding.State.RESOLVED).delete()


@transaction.atomic
def fold(observation_ids: Collection[int]) -> None:
    """Move observations into their keys' trends. A crowded pattern has a trend of its own."""
    observations = Observation.objects.filter(pk__in=observation_ids)
    points = _points(observations.filter(finding__kind=Finding.Kind.BIG_KEY))
    known = KeyTrend.objects.in_bulk(list(points))
    trends = [known.get(pk) or KeyTrend(finding_id=pk) for pk in points]
    for trend in trends:
        trend.set_points(merge(trend.points, points[trend.pk]))
    KeyTrend.objects.bulk_create(trends, update_conflicts=True, unique_fields=["finding"], update_fields=["series"])
    observations.delete()


def _forecasts(findings: list[Finding], since: datetime) -> list[KeyForecast]:
    points = _points(Observation.objects.filter(finding__in=findings, at__gte=since))
    for trend in KeyTrend.objects.filter(finding__in=findings):
        points[trend.pk] += trend.points
    return [forecast_of(finding, merge(points[finding.pk])) for finding in findings]


def _points(observations: QuerySet[Observation]) -> defaultdict[int, list[Point]]:
    """By finding. A key that a partial or incomplete scan saw was measured like any other, so these count too."""
    rows = list(observations.order_by().values_list("finding", "scan", "at", "bytes", "length"))
    scans = Scan.objects.filter(pk__in={scan for _, scan, *_ in rows}).order_by()
    bases = {
        scan.pk: basis_of(scan)
        for scan in scans.only("from_files", "sized_by_lengths", "server_version", "address_digest")
    }
    points = defaultdict(list)
    for finding, scan, at, size, length in rows:
        if scan in bases:
            points[finding].append(Point(int(at.timestamp()), size, length or 0, bases[scan]))
    return points
