"""What applications have reported lately."""

from base64 import b64decode
from collections.abc import Iterator
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from scans.hot.reports import Reported, add_up
from scans.hot.sightings import Sighting
from scans.models import Instance
from scans.models.hot import AppReport

FORMAT = 1
LONGEST_PERIOD_SECONDS = 120
# A process counts until it has missed its next report by this much.
GRACE_SECONDS = 15


def recent(instance: Instance) -> QuerySet[AppReport]:
    since = timezone.now() - timedelta(seconds=LONGEST_PERIOD_SECONDS + GRACE_SECONDS)
    return AppReport.objects.filter(token__instance=instance, at__gte=since)


def current(instance: Instance) -> Iterator[AppReport]:
    now = timezone.now()
    for report in recent(instance).iterator(200):
        if (now - report.at).total_seconds() <= report.seconds + GRACE_SECONDS and report.counts["version"] == FORMAT:
            yield report


def counts_in(report: AppReport) -> Iterator[Reported]:
    for name, commands, absorbed in report.counts["keys"]:
        yield Reported(
            report.host, report.db, b64decode(name), report.seconds, commands, absorbed, report.follows_rules
        )


def sightings(instance: Instance) -> list[Sighting] | None:
    """None where no application reports."""
    found = add_up(each for report in current(instance) for each in counts_in(report))
    return found if found or any(current(instance)) else None


def of_key(instance: Instance, db: int, name: bytes) -> list[Reported]:
    """One for each process that uses the key."""
    return [each for report in current(instance) if report.db == db for each in counts_in(report) if each.name == name]
