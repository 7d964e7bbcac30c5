"""What needs a user today: the figures and short lists of the overview."""

from collections import Counter
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Count, Q, QuerySet, Sum
from django.utils import timezone

from console import listings
from console.models import KeyForecast, Outlook, PatternTrend
from keywatch import units
from keywatch.access.permissions import visible
from remediation.models import Remediation, State
from remediation.workflow import waiting_for
from scans.models import Finding, FindingGroup, Instance
from scans.models.finding import ACTIVE

RANKED, LISTED, GROWING = 8, 3, 4
# The rows of approvals, new findings and scans, together.
BESIDE_RANKING = 10
MOST_COUNTED = 5000
NEW_FOR, RECENT = timedelta(hours=24), timedelta(days=30)
_BULKY = ("shown", "preview", "checkpoint", "own_reads")


class Today:
    def __init__(self, user: User) -> None:
        self._user, self.since = user, timezone.now() - NEW_FOR

    @cached_property
    def instance_count(self) -> int:
        return visible(self._user, Instance.objects.all()).count()

    @cached_property
    def fleet(self) -> dict[str, Any]:
        totals: dict[str, Any] = visible(self._user, Outlook.objects.all()).aggregate(
            **{level.name.lower(): Count("pk", filter=Q(level=level)) for level in Outlook.Level},
            rated=Count("pk"),
            scan_trouble=Count("pk", filter=Outlook.SCAN_TROUBLE),
            filling=Count("pk", filter=Outlook.FILLING),
            total_bytes=Sum("bytes", default=0),
            total_growth=Sum("growth"),
            total_findings=Sum("findings", default=0),
        )
        return {**totals, "at_risk": totals["high"] + totals["critical"]}

    @property
    def unrated_count(self) -> int:
        """Just registered, or Keywatch has just been upgraded."""
        return int(self.instance_count - self.fleet["rated"])

    @property
    def headline(self) -> str:
        needs = [
            _are(self.fleet["at_risk"], "instance", "is", "are", "at high risk"),
            _are(self.waiting_count, "request", "waits", "wait", "for you"),
            _are(self.fleet["scan_trouble"], "scan", "has failed or is", "have failed or are", "overdue"),
        ]
        *others, last = list(filter(None, needs)) or [""]
        if last:
            return f"{', '.join(others)}{' and ' * bool(others)}{last}."
        if self.unrated_count:
            return _are(self.unrated_count, "instance", "is", "are", "not ranked yet.")
        return "Nothing urgent is known."

    @cached_property
    def ranked(self) -> list[Outlook]:
        return list(listings.ranking(self._user)[:RANKED])

    @cached_property
    def scan_trouble(self) -> list[Outlook]:
        return self._some_instances(listings.ranking(self._user, show="scan_trouble"), LISTED)

    @cached_property
    def filling(self) -> list[Outlook]:
        return self._some_instances(listings.ranking(self._user, show="filling", order="full"), GROWING)

    @cached_property
    def growing_instances(self) -> list[Outlook]:
        return self._some_instances(listings.ranking(self._user, show="growing", order="growth"), GROWING)

    @cached_property
    def growing_patterns(self) -> list[PatternTrend]:
        return list(listings.growing_patterns(self._user)[:GROWING])

    @cached_property
    def growing_keys(self) -> list[KeyForecast]:
        return list(listings.growing_keys(self._user)[:GROWING])

    @cached_property
    def crossing(self) -> list[KeyForecast]:
        return list(listings.nearing(self._user, with_forecast=True)[:LISTED])

    @cached_property
    def new_count(self) -> int:
        return self._new.count()

    @cached_property
    def new(self) -> list[Any]:
        """Items to triage, each with the number of its findings that were `raised`, or None if too many were."""
        room = BESIDE_RANKING - max(len(self.waiting), 1) - max(len(self.scan_trouble), 1)
        groups: list[Any] = list(self._new.prefetch_related("instance")[:room])
        raised = Finding.objects.filter(instance__in={each.instance_id for each in groups}, raised_at__gte=self.since)
        rows = list(raised.order_by().values_list("instance", "kind", "pattern", "state", "triage")[:MOST_COUNTED])
        counts = Counter(row[:3] for row in rows if row[3] == Finding.State.OPEN and row[4] in ACTIVE)
        for each in groups:
            each.raised = counts[each.instance_id, each.kind, each.pattern] if len(rows) < MOST_COUNTED else None
        return groups

    @cached_property
    def waiting_count(self) -> int:
        return waiting_for(self._user).count()

    @cached_property
    def waiting(self) -> list[Remediation]:
        """The longest waiting first."""
        requests = waiting_for(self._user).select_related("instance", "requested_by").defer(*_BULKY)
        return list(requests.order_by("pk")[:LISTED])

    @cached_property
    def reclaimed(self) -> dict[str, int]:
        recently = Q(finished_at__gte=timezone.now() - RECENT)
        return self._freeing.aggregate(
            total=Sum("freed_bytes", default=0),
            recent=Sum("freed_bytes", filter=recently, default=0),
            requests=Count("pk"),
        )

    @cached_property
    def last_reclaimed(self) -> list[Remediation]:
        ended = self._freeing.exclude(finished_at=None).order_by("-finished_at")
        return list(ended.prefetch_related("instance").defer(*_BULKY)[:GROWING])

    @property
    def _new(self) -> QuerySet[FindingGroup]:
        return visible(self._user, FindingGroup.objects.filter(count__gt=0, raised_at__gte=self.since))

    @property
    def _freeing(self) -> QuerySet[Remediation]:
        return visible(self._user, Remediation.objects.filter(freed_bytes__gt=0).exclude(state=State.UNDONE))

    @staticmethod
    def _some_instances(outlooks: QuerySet[Outlook], most: int) -> list[Outlook]:
        return list(outlooks.prefetch_related(None).prefetch_related("instance")[:most])


def _are(number: int, noun: str, singular: str, plural: str, rest: str) -> str:
    return f"{units.count(number, noun)} {singular if number == 1 else plural} {rest}" if number else ""
