"""The database's clock. Hosts may disagree about the time, and they all share this one."""

from datetime import datetime

from django.db import connection
from django.utils import timezone


def now() -> datetime:
    # SQLite has no clock of its own, and only one host.
    if connection.vendor == "sqlite":
        return timezone.now()
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        moment: datetime = cursor.fetchone()[0]
    return moment


def skew_seconds() -> float:
    """How far this host's clock is ahead, at least. A slow answer makes the figure smaller, never larger."""
    before, shared, after = timezone.now(), now(), timezone.now()
    return (min(max(shared, before), after) - shared).total_seconds()
