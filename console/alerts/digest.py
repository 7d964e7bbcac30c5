"""The week in a few lines."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Q, QuerySet, Sum
from django.urls import reverse

from console.alerts.events import Event, Line
from console.alerts.models import Topic
from console.models.outlook import Outlook
from keywatch import units
from keywatch.access.models import Team
from remediation.models import Remediation, State
from scans import schedules
from scans.analysis.cost import Severity
from scans.models import Finding, Instance

MONDAY_MORNING = "0 9 * * 1"
WEEK = timedelta(days=7)
MOST_INSTANCES = 5


def next_after(moment: datetime) -> datetime | None:
    return schedules.next_run(MONDAY_MORNING, settings.TIME_ZONE, moment)


def of(team: Team | None, now: datetime) -> Event:
    def own(rows: QuerySet) -> QuerySet:
        return rows.filter(instance__team=team) if team else rows

    instances = Instance.objects.filter(**{"team": team} if team else {}).count()
    outlooks = own(Outlook.objects.all())
    fleet = outlooks.aggregate(
        open=Sum("findings", default=0),
        serious=Sum("serious_findings", default=0),
        unscanned=Count("pk", filter=Outlook.SCAN_TROUBLE),
    )
    raised = own(Finding.objects.filter(Finding.NEEDS_ATTENTION, raised_at__gt=now - WEEK)).count()
    resolved = own(Finding.objects.filter(state=Finding.State.RESOLVED, resolved_at__gt=now - WEEK)).count()
    ended = own(Remediation.objects.filter(finished_at__gt=now - WEEK)).aggregate(
        succeeded=Count("pk", filter=Q(state=State.SUCCEEDED)),
        failed=Count("pk", filter=Q(state=State.FAILED)),
        freed=Sum("freed_bytes", filter=~Q(state=State.UNDONE), default=0),
    )
    waiting = own(Remediation.objects.filter(state__in=[State.PENDING, State.AWAITING_CUTOVER])).count()
    sentences = [
        f"Findings: {fleet['open']:,} open, {fleet['serious']:,} of them high or critical. "
        f"This week, {raised:,} new or worse and {resolved:,} resolved.",
        f"Remedies: {ended['succeeded']:,} succeeded, {ended['failed']:,} failed, "
        f"{units.size(ended['freed'])} freed. {waiting:,} waiting for approval.",
        f"Scans: failed or overdue on {fleet['unscanned']:,} of {units.count(instances, 'instance')}.",
    ]
    riskiest = outlooks.filter(level__gte=Severity.MEDIUM).select_related("instance")[:MOST_INSTANCES]
    lines = [Line(text) for text in sentences] + [
        Line(f"{each.instance}: {' '.join(each.reasons[:1])}", instance=each.pk, severity=each.tone)
        for each in riskiest
    ]
    whose = f"the team {team}" if team else "the whole fleet"
    return Event(Topic.DIGEST, Severity.LOW, f"Weekly digest for {whose}", lines, reverse("admin:index"))
