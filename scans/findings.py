"""Keep one row per finding, with its history."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from keywatch import keynames
from scans.models import Finding, Instance, Observation, Scan

# Keeps each transaction short: on SQLite every other writer waits for it.
BATCH = 1000
_REFRESHED = (
    "label pattern node state severity type bytes estimated length encoding ttl_ms details last_seen_at resolved_at"
)


def upsert(instance: Instance, findings: Sequence[Finding], scan: Scan | None = None) -> None:
    """Store unsaved rows, reopening those that were resolved. Doing it twice changes nothing."""
    now, rows = (scan and scan.snapshot_at) or timezone.now(), iter(findings)
    while batch := list(islice(rows, BATCH)):
        for finding in batch:
            finding.instance, finding.key_digest = instance, keynames.digest(bytes(finding.key))
            finding.first_seen_at = finding.last_seen_at = now
        with transaction.atomic():
            _store(instance, batch, scan)


def resolve(findings: QuerySet[Finding], at: datetime | None = None) -> int:
    still_open = findings.filter(state=Finding.State.OPEN)
    return still_open.update(state=Finding.State.RESOLVED, resolved_at=at or timezone.now())


def _store(instance: Instance, batch: list[Finding], scan: Scan | None) -> None:
    unique = {(finding.kind, finding.db, finding.key_digest): finding for finding in batch}
    outdated = _take_outdated(unique, scan) if scan and scan.as_of else []
    stored = Finding.objects.bulk_create(
        list(unique.values()),
        update_conflicts=True,
        unique_fields=["instance", "kind", "db", "key_digest"],
        update_fields=_REFRESHED.split(),
    )
    if scan and scan.snapshot_at:
        # An old snapshot changes no finding, but it still adds to their history.
        stored += outdated
        later = Finding.objects.filter(pk__in=[row.pk for row in stored], first_seen_at__gt=scan.snapshot_at)
        later.update(first_seen_at=scan.snapshot_at)
    if scan:
        seen = [
            Observation(finding_id=row.pk, scan=scan, at=row.last_seen_at, bytes=row.bytes, length=row.length)
            for row in stored
        ]
        Observation.objects.bulk_create(seen, ignore_conflicts=True)


def _take_outdated(unique: dict[tuple[str, int, str], Finding], scan: Scan) -> list[Finding]:
    """Those of which something newer is known: a remedy has dealt with the key since, or a later scan has seen it."""
    newer = Q(resolved_at__gt=scan.as_of)
    if scan.snapshot_at:
        newer |= Q(last_seen_at__gt=scan.snapshot_at)
    known = scan.instance.findings.filter(newer, key_digest__in=[digest for *_, digest in unique])
    outdated = []
    for pk, kind, db, digest in known.values_list("pk", "kind", "db", "key_digest"):
        if finding := unique.pop((kind, db, digest), None):
            finding.pk = pk
            outdated.append(finding)
    return outdated
