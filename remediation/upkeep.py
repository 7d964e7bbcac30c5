"""Chores that keep requests, backups and tombstones true to the clock and the servers."""

from contextlib import suppress

from django.utils import timezone

from keywatch import keynames, units
from keywatch.refusals import Conflict
from remediation import authority, reach, vault, workflow
from remediation.models import Remediation, State
from remediation.models.remediation import OPEN
from remediation.steps import tombstones
from remediation.steps.halts import Failure, NotNow
from remediation.transitions import change, locked, wind_down


def void_stale_requests() -> None:
    for request in Remediation.objects.filter(state__in=[State.PENDING, State.APPROVED, State.PAUSED], started_at=None):
        workflow.void_if_stale(request)


def lift_finished_remedies() -> None:
    for request in Remediation.objects.filter(state=State.ACTIVE, expires_at__lte=timezone.now()):
        with suppress(Conflict), locked(request, State.ACTIVE):
            wind_down(request, None, "time_up", "Its time is up.", State.SUCCEEDED)


def delete_old_backups() -> None:
    """Undo is closed first and the rows go last, so a crash in between only leaves work for the next time."""
    ended = Remediation.objects.exclude(state__in=OPEN)
    for request in ended.filter(backup_until__lte=timezone.now()):
        with locked(request):
            if not request.is_open and request.backup_until:
                sentence = f"Deleted the backup ({units.size(request.backup_bytes)}): its retention period is over."
                change(request, None, "backup_deleted", sentence, backup_until=None)
    for request in ended.filter(backup_until=None, swept=False):
        vault.delete_all(request.pk)
        request.parts.all().delete()
        ended.filter(pk=request.pk, backup_until=None).update(swept=True, backup_bytes=0)


def forget_vanished_tombstones() -> None:
    for request in Remediation.objects.exclude(state__in=OPEN).exclude(tombstone=""):
        if authority.has_moved(request):
            continue
        name = keynames.parse(request.tombstone)
        with suppress(NotNow, Failure), reach.link_to(request) as link:
            if not tombstones.exists(link.node_of(name), name):
                _forget(request, request.tombstone)


def _forget(request: Remediation, tombstone: str) -> None:
    with locked(request):
        if not request.is_open and request.tombstone == tombstone:
            change(request, None, "tombstone_gone", f"{tombstone} no longer exists.", tombstone="")
