"""What an ended request left on its server: a tombstone, or work that could not be wound down because it was away."""

from contextlib import suppress

from django.db import transaction
from django.db.models import Q, QuerySet

from keywatch import keynames
from keywatch.jobs.lease import Lease
from keywatch.jobs.queue import REMEDIES, JobKind, enqueue
from keywatch.refusals import Conflict
from remediation import authority, claims, reach
from remediation.models import Remediation
from remediation.models.remediation import OPEN
from remediation.steps import tombstones
from remediation.steps.halts import Failure, NotNow
from remediation.transitions import change, locked, wind_down

# In a checkpoint: the request ended without its server, and is wound down when that is back.
UNTIDY = "untidy"


@transaction.atomic
def request_looks() -> None:
    for pk in _with_leftovers().order_by("pk").values_list("pk", flat=True):
        enqueue(LOOK, pk, priority=-1)


def _with_leftovers() -> QuerySet[Remediation]:
    return Remediation.objects.exclude(state__in=OPEN).filter(~Q(tombstone="") | Q(checkpoint__has_key=UNTIDY))


def _look(lease: Lease) -> None:
    request = _with_leftovers().filter(pk=lease.job.subject_id).first()
    if request is None or authority.has_moved(request):
        return
    tombstone = request.tombstone
    with suppress(NotNow, Failure, Conflict), reach.link_to(request) as link:
        with lease.knocking():
            nodes = [link.node_of(keynames.parse(name)) for name in ([tombstone] if tombstone else request.keys)]
            nodes = nodes or link.nodes
        if UNTIDY in request.checkpoint:
            _take_up_again(request)
        elif not tombstones.exists(nodes[0], keynames.parse(tombstone)):
            _forget(request, tombstone)


def _take_up_again(request: Remediation) -> None:
    with locked(request):
        if not request.is_open and request.checkpoint.pop(UNTIDY, False):
            claims.lock(request.instance)
            claims.refuse_overlap(request)
            request.save(update_fields=["checkpoint"])
            wind_down(request, None, "server_back", "Its server is back.", request.state)


def _forget(request: Remediation, tombstone: str) -> None:
    with locked(request):
        if not request.is_open and request.tombstone == tombstone:
            change(request, None, "tombstone_gone", f"{tombstone} no longer exists.", tombstone="")


LOOK = JobKind(f"{__name__}.LOOK", REMEDIES, _look, lambda job, sentence: None, "remediation.Remediation.instance")
