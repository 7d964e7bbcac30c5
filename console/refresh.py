"""Keep the console's own tables in step with scans, findings and polls."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain
from typing import Any

from django.db.models import Q
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from console import outlooks, patterns, sweeps
from console.search import index
from console.trends import filing, keys, memory
from keywatch.audit.models import AuditEvent
from keywatch.jobs.lease import Lease
from keywatch.jobs.queue import SCANS, JobKind, enqueue
from scans.models import Instance, Scan

FILED_AT_ONCE, RATED_AT_ONCE = 20, 200
NOTICE_SECONDS = 3


def bring_up_to_date() -> None:
    """All that the jobs do, in this process."""
    for _ in chain(_filing_steps(0), _rating_steps(0, every_node=True)):
        pass


def notice_changes() -> None:
    if filing.unfiled().exists() or index.not_indexed().exists():
        enqueue(FILE, 0)
    # What people do to instances, findings and requests should show before the minute is over.
    recent = AuditEvent.objects.filter(at__gte=timezone.now() - timedelta(seconds=2 * NOTICE_SECONDS))
    if recent.filter(Q(subject_type__startswith="scans.") | Q(subject_type__startswith="remediation.")).exists():
        enqueue(RATE, 0)


def _filing_steps(after: int) -> Iterator[int]:
    while index.extend():
        yield after
    while True:
        waiting = filing.unfiled().filter(instance__gt=after).order_by("instance_id").values_list("instance", flat=True)
        instances = list(Instance.objects.filter(pk__in=list(waiting.distinct()[:FILED_AT_ONCE])).order_by("pk"))
        if not instances:
            return
        if _file(instances):
            after = instances[-1].pk
        yield after


def _file(instances: list[Instance]) -> bool:
    """False if they have more scans than were taken."""
    taken = {instance: [scan.pk for scan in filing.file_scans(instance)] for instance in instances}
    scan_ids = list(chain(*taken.values()))
    behind = set(
        filing.unfiled().filter(instance__in=instances).exclude(pk__in=scan_ids).values_list("instance", flat=True)
    )
    by_team = defaultdict(list)
    for instance in instances:
        if instance.pk not in behind:
            keys.renew_forecasts(instance)
            index.mend(instance.pk)
            by_team[instance.team_id].append(instance.pk)
    for team_id, instance_ids in by_team.items():
        patterns.recount(team_id, instance_ids)
    outlooks.renew(list(chain(*by_team.values())))
    # Last, so that a worker that dies on the way leaves them to be filed again.
    Scan.objects.filter(pk__in=scan_ids).update(in_trends=True)
    return not behind


def _rating_steps(after: int, *, every_node: bool = False) -> Iterator[int]:
    keys.forget_remedied()
    ids = Instance.objects.order_by("pk").values_list("pk", flat=True)
    while batch := list(ids.filter(pk__gt=after)[:RATED_AT_ONCE]):
        memory.renew_due(batch, every_node=every_node)
        outlooks.renew(batch)
        after = batch[-1]
        yield after


def _recount(lease: Lease) -> None:
    patterns.recount(lease.job.subject_id)


@receiver(post_delete, sender=Instance)
def _forget_its_patterns(instance: Instance, **others: Any) -> None:
    enqueue(RECOUNT, instance.team_id)


FILE = sweeps.job_kind("console.refresh.FILE", _filing_steps)
RATE = sweeps.job_kind("console.refresh.RATE", _rating_steps)
RECOUNT = JobKind("console.refresh.RECOUNT", SCANS, _recount, lambda job, sentence: None)
