"""Findings that are new or worse: one event for each scan or watch, once it has stored them all."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from heapq import nlargest

from django.db.models import Exists, OuterRef, Q

from console.alerts.events import Event, FindingsEvent, Line
from console.alerts.models import Bookmark, Topic
from keywatch import keynames, units
from keywatch.jobs.models import Job
from scans.models import AuditRun, Finding, Instance, Scan
from scans.models.finding import ACTIVE
from scans.models.hot import Watch
from scans.monitoring.audit import AUDIT

# A finding is dated before its transaction commits.
SETTLING = timedelta(seconds=3)
LONGEST_WAIT_FOR_AUDIT = timedelta(minutes=2)
MOST_LINES = 5
LONGEST_NAME = 120
_READ = "pk kind state triage severity bytes"

# An instance, and whether it is about its hot keys.
Stream = tuple[int, bool]
_FLEET: Stream = (Bookmark.FLEET, False)


@dataclass
class Raised:
    events: list[Event]
    bookmarks: dict[Stream, datetime]

    def remember(self) -> None:
        Bookmark.objects.all().delete()
        Bookmark.objects.bulk_create(
            Bookmark(instance_id=pk, is_hot=is_hot, through=at) for (pk, is_hot), at in self.bookmarks.items()
        )


def read(since: datetime, now: datetime) -> Raised:
    """Nothing that was raised before `since` is told."""
    marks = {(mark.instance_id, mark.is_hot): max(mark.through, since) for mark in Bookmark.objects.all()}
    start = marks.pop(_FLEET, since)
    end = max(now - SETTLING, start)
    busy = _at_work_since(end)
    fresh = Finding.objects.filter(Finding.NEEDS_ATTENTION, raised_at__gt=start, raised_at__lte=end).order_by()
    streams = {(pk, kind == Finding.Kind.HOT_KEY) for pk, kind in fresh.values_list("instance", "kind").distinct()}
    streams |= marks.keys() | busy.keys()
    instances = Instance.objects.only("name", "team").in_bulk({pk for pk, _ in streams})
    raised = Raised([], {_FLEET: end})
    for pk, is_hot in sorted(stream for stream in streams if stream[0] in instances):
        after = marks.get((pk, is_hot), start)
        until = max(min(busy.get((pk, is_hot), end), end), after)
        if until > after and (event := _event(instances[pk], is_hot, after, until)):
            raised.events.append(event)
        if until < end:
            raised.bookmarks[pk, is_hot] = until
    return raised


def _at_work_since(moment: datetime) -> dict[Stream, datetime]:
    """When the work began that may store findings after this moment. What it stores waits, to be told together."""
    # Each condition has `finished_at` in it, whose index spares a reading of the whole history.
    running, ended_since = Q(state="running", finished_at=None), Q(finished_at__gt=moment)
    # The audit that follows each scan belongs in the scan's message.
    auditing = Exists(Job.objects.filter(kind=AUDIT.path, subject_id=OuterRef("instance")))
    audited = Exists(AuditRun.objects.filter(instance=OuterRef("instance"), at__gt=moment))
    recent = Q(ended_since | auditing | audited, finished_at__gt=moment - LONGEST_WAIT_FOR_AUDIT)
    scans = Scan.objects.filter(running | recent).order_by()
    watches = Watch.objects.filter(running | ended_since).order_by()
    starts = [((pk, False), at) for pk, at in scans.values_list("instance", "started_at") if at]
    starts += [((pk, True), at) for pk, at in watches.values_list("instance", "created_at")]
    # The earliest comes last, and so is the one that stays.
    return dict(sorted(starts, reverse=True))


def _event(instance: Instance, is_hot: bool, after: datetime, until: datetime) -> Event | None:
    # With a condition on the state, SQLite may walk an index of the whole fleet's open findings instead.
    rows = instance.findings.filter(raised_at__gt=after, raised_at__lte=until).order_by()
    found = [
        (severity, size, -pk)
        for pk, kind, state, triage, severity, size in rows.values_list(*_READ.split()).iterator()
        if state == Finding.State.OPEN and triage in ACTIVE and (kind == Finding.Kind.HOT_KEY) == is_hot
    ]
    counts = Counter(severity for severity, *_ in found)
    worst = list(Finding.objects.filter(pk__in=[-pk for *_, pk in nlargest(MOST_LINES, found)]))
    if not worst:
        return None
    path = worst[0].get_absolute_url() if len(found) == 1 else instance.findings_url()
    lines = [_line(finding) for finding in worst]
    return FindingsEvent(Topic.FINDINGS, max(counts), "", lines, path, instance, until, counts=counts)


def _line(finding: Finding) -> Line:
    if finding.kind == Finding.Kind.SERVER:
        return Line(f"{finding.label.rstrip('.')}.", finding=finding.pk, severity=finding.tone)
    facts = [finding.what[:1].lower() + finding.what[1:]]
    if finding.bytes:
        facts.append("about " * finding.estimated + units.size(finding.bytes))
    if finding.length and finding.kind == Finding.Kind.PATTERN:
        facts.append(units.count(finding.length, "key"))
    elif finding.length and finding.type != "string":
        facts.append(units.count(finding.length, "element"))
    facts += [f"database {finding.db}"] * bool(finding.db)
    name = keynames.show(bytes(finding.key), LONGEST_NAME)
    return Line(", ".join(facts), name, finding=finding.pk, severity=finding.tone)
