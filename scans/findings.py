"""Keep one row per finding, with its history."""

from collections.abc import Sequence
from itertools import islice

from django.db import transaction
from django.db.models import QuerySet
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
    now, rows = timezone.now(), iter(findings)
    while batch := list(islice(rows, BATCH)):
        for finding in batch:
            finding.instance, finding.key_digest = instance, keynames.digest(bytes(finding.key))
            finding.first_seen_at = finding.last_seen_at = now
        with transaction.atomic():
            _store(instance, batch, scan)


def resolve(findings: QuerySet[Finding]) -> int:
    return findings.filter(state=Finding.State.OPEN).update(state=Finding.State.RESOLVED, resolved_at=timezone.now())


def _store(instance: Instance, batch: list[Finding], scan: Scan | None) -> None:
    unique = {(finding.kind, finding.db, finding.key_digest): finding for finding in batch}
    if scan and scan.started_at:
        # The scan may have seen a key that a remedy has dealt with since.
        since = instance.findings.filter(key_digest__in=[digest for *_, digest in unique])
        for subject in since.filter(resolved_at__gt=scan.started_at).values_list("kind", "db", "key_digest"):
            unique.pop(subject, None)
    stored = Finding.objects.bulk_create(
        unique.values(),
        update_conflicts=True,
        unique_fields=["instance", "kind", "db", "key_digest"],
        update_fields=_REFRESHED.split(),
    )
    if scan:
        seen = [
            Observation(finding=row, scan=scan, at=row.last_seen_at, bytes=row.bytes, length=row.length)
            for row in stored
        ]
        Observation.objects.bulk_create(seen, ignore_conflicts=True)
