"""The database is the truth and the broker is a doorbell: a lost or doubled message changes nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from django.db import transaction
from django.db.models import Count, QuerySet
from django.utils import timezone

from keywatch.celery import app
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job

logger = logging.getLogger(__name__)

# Separate queues, so that an approved fix never waits behind scans.
SCANS, REMEDIES = "scans", "remedies"
DOORBELL_TASK = "keywatch.doorbell"
MOST_RINGS_PER_SWEEP = 8


@dataclass(frozen=True)
class JobKind:
    """`run` does one slice of the work. It returns the seconds until the next slice, or None when done.

    `give_up` gets the job and a sentence when slices keep crashing. `path` is the object's own dotted name.
    """

    path: str
    queue: str
    run: Callable[[Lease], float | None]
    give_up: Callable[[Job, str], None]


@transaction.atomic
def enqueue(kind: JobKind, subject_id: int, part: str = "", *, priority: int = 0, at: datetime | None = None) -> None:
    """Make sure that the job runs, now or `at`. Call it in the transaction that creates the need."""
    due_at = at or timezone.now()
    job, created = Job.objects.select_for_update().get_or_create(
        kind=kind.path,
        subject_id=subject_id,
        part=part,
        defaults={"queue": kind.queue, "priority": priority, "due_at": due_at},
    )
    if not created:
        timing = {"run_again": True} if job.lease_token else {"due_at": due_at}
        Job.objects.filter(pk=job.pk).update(priority=priority, **timing)
    transaction.on_commit(partial(ring, kind.queue))


def due(queue_name: str) -> QuerySet[Job]:
    return Job.objects.filter(queue=queue_name, due_at__lte=timezone.now())


def ring(queue_name: str) -> None:
    try:
        app.send_task(DOORBELL_TASK, [queue_name], queue=queue_name, expires=30)
    except Exception as error:
        logger.warning("The broker cannot be reached (%s). The sweeper will ring again.", type(error).__name__)


def sweep() -> None:
    """Ring for work that has fallen due, or whose worker is gone."""
    waiting = Job.objects.filter(due_at__lte=timezone.now()).values_list("queue").annotate(Count("pk"))
    for queue_name, jobs in waiting:
        for _ in range(min(jobs, MOST_RINGS_PER_SWEEP)):
            ring(queue_name)
