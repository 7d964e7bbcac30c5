from datetime import timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from console import retention
from console.models import InstanceTrend, KeyTrend, PatternTrend
from console.trends import keys, series
from keywatch import keynames
from keywatch.audit.models import AuditEvent
from keywatch.audit.trail import record
from keywatch.jobs.queue import enqueue
from remediation.models import BackupPart, KeyPage, Remediation
from scans.models import Finding, HotReading, Scan, Watch
from scans.monitoring import samples
from scans.watching.tasks import tidy_hot_history
from tests.console.history import invent_finding, invent_instance, invent_node, invent_scan, settle

pytestmark = pytest.mark.django_db


def ago(days):
    return timezone.now() - timedelta(days=days)


def rows():
    models = [model for model in apps.get_models() if model is not AuditEvent]
    return sum(model.objects.count() for model in models)


def points():
    return sum(len(trend.points) for model in (InstanceTrend, PatternTrend, KeyTrend) for trend in model.objects.all())


def test_the_database_stops_growing_and_the_trends_reach_back_to_the_first_day(cast, monkeypatch):
    """Seven years of scans and watches, with a key and a pattern that come and go every eight weeks."""
    now = first = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    # So that the series are full within these years, and the test is quick.
    monkeypatch.setattr(series, "MOST_POINTS", 60)
    instance, counts, sizes = invent_instance(), [], []
    node, hot = invent_node(instance, "a:1", [], None), invent_finding(instance, "hot:1", "hot_key")
    record(cast.admin, "instance.created", instance, "Created it.")
    audited = AuditEvent.objects.count()
    for period in range(49):
        for week in range(8):
            now += timedelta(days=7)
            size, passing = 10_000 + 100 * (8 * period + week), f"sale{period}"
            invent_scan(instance, 0, {"cart:*": size, f"{passing}:*": 500}, {"cart:1": size, f"{passing}:1": 500})
            Watch.objects.create(instance=instance, seconds=1, state="succeeded", finished_at=now)
            HotReading.objects.create(finding=hot, at=now)
            node.samples.create(at=now, data=size)
        instance.findings.filter(label=f"{passing}:1").update(state="resolved", resolved_at=now)
        settle()
        retention.thin_all()
        tidy_hot_history()
        samples.thin(node)
        counts.append(rows())
        sizes.append(points())

    assert counts[5] < counts[20]
    assert max(counts[35:]) <= max(counts[21:35])
    assert max(sizes[35:]) <= max(sizes[21:35])
    assert Scan.objects.order_by("created_at")[0].created_at >= ago(730)
    assert AuditEvent.objects.count() == audited
    whole, pattern = InstanceTrend.objects.get().points, PatternTrend.objects.get(pattern="cart:*").points
    for history in (whole, pattern, keys.history(Finding.objects.get(label="cart:1"))):
        assert history[0].moment <= first + timedelta(days=7)
        assert {point.moment.year for point in history} == set(range(history[0].moment.year, now.year + 1))
    assert (pattern[0].bytes, pattern[-1].bytes) == (10_000, size)


def test_scans_thin_with_age_by_the_job_and_a_keys_history_stays(work, monkeypatch):
    monkeypatch.setattr(retention, "LARGEST_KEYS_KEPT", 1)
    instance = invent_instance()
    for quarter_days in [*range(800, 160, -4), *range(160, -1, -1)]:
        invent_scan(instance, quarter_days / 4, {"a:*": 1000}, {"a:1": 9000, "a:2": 1000 - quarter_days})
    partial = invent_scan(instance, 9, {"a:*": 10}, match="a:1")
    invent_scan(instance, 0, {"a:*": 1000})
    settle()
    small = Finding.objects.get(label="a:2")
    before = keys.history(small)
    enqueue(retention.THIN, 0)
    work()

    def between(oldest, newest):
        return Scan.objects.filter(created_at__range=(ago(oldest), ago(newest)))

    assert between(6.9, 0).count() == 29
    assert between(30, 10).count() in (20, 21)
    assert between(190, 50).count() in (19, 20, 21)
    assert not Scan.objects.filter(pk=partial.pk).exists()
    assert {(scan.keys_thinned, scan.observations.get().bytes) for scan in between(200, 101)} == {(True, 9000)}
    assert {scan.observations.count() for scan in between(99, 1)} == {2}
    assert set(before) <= set(keys.history(small))


def test_the_last_scans_and_those_not_yet_in_the_trends_stay_however_old():
    instance = invent_instance()
    invent_scan(instance, 1003, {"a:*": 1000})
    kept = [
        invent_scan(instance, 1002, {"a:*": 1000}, {"a:1": 1000}),
        invent_scan(instance, 1001, {"a:*": 1000}, from_files=True),
        invent_scan(instance, 1000, {}, state="failed", complete=False),
    ]
    retention.thin_all()
    assert Scan.objects.count() == 4
    settle()
    retention.thin_all()
    assert list(Scan.objects.order_by("pk")) == kept
    assert kept[0].observations.count() == 1


@pytest.mark.parametrize(
    ("fields", "is_needed"),
    [
        ({"state": "paused"}, True),
        ({"state": "succeeded", "backup_until": timezone.now() + timedelta(days=9)}, True),
        ({"state": "failed", "tombstone": "kw:1"}, True),
        ({"state": "succeeded"}, False),
    ],
    ids=["open", "with a backup", "with a tombstone", "over"],
)
def test_what_a_request_still_needs_stays(cast, browse, fields, is_needed):
    instance = invent_instance()
    invent_finding(instance, "a:1", state="resolved", resolved_at=ago(500), last_seen_at=ago(500))
    dates = {"created_at": ago(501), "planned_at": ago(501), "finished_at": ago(500), "key_count": 1}
    request = Remediation.objects.create(
        instance=instance, requested_by=cast.requester, action="unlink", pattern="a:*", swept=True, **dates, **fields
    )
    KeyPage.of(request, 0, 0, [b"a:1"]).save()
    BackupPart.objects.create(remediation=request, page=0, index=0, size=1)
    retention.thin_all()
    assert Finding.objects.exists() == KeyPage.objects.exists() == is_needed
    assert BackupPart.objects.exists()
    assert ("list of keys has been deleted" in browse(cast.viewer).get(request.get_absolute_url()).text) != is_needed


def test_an_open_request_keeps_the_observations_that_its_approvers_are_shown(cast):
    instance = invent_instance()
    old = invent_scan(instance, 900, {"a:*": 1000}, {"a:1": 500, "a:2": 500})
    invent_scan(instance, 0, {"a:*": 1000})
    request = Remediation.objects.create(
        instance=instance, requested_by=cast.requester, action="unlink", keys=["a:1"], planned_at=ago(1)
    )
    request.named_keys.create(digest=keynames.digest(b"a:1"))
    settle()
    retention.thin_all()
    assert [seen.finding.label for seen in old.observations.all()] == ["a:1"]
    Remediation.objects.update(state="rejected")
    retention.thin_all()
    assert not Scan.objects.filter(pk=old.pk).exists()
