"""Claim the most deserving job, and run one slice of it."""

import logging
import uuid
from collections import defaultdict
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models import Case, When
from django.utils.module_loading import import_string

from keywatch import clock
from keywatch.formats import NewerFormat
from keywatch.jobs.lease import Lease, LeaseLost, lease_end
from keywatch.jobs.models import Job, Jobs
from keywatch.jobs.queue import JobKind

logger = logging.getLogger(__name__)

MOST_FAILURES = 6
MOST_CANDIDATES = 20
NEWER_FORMAT_SECONDS = 30


def run_next(queue_name: str) -> bool:
    """False if nothing was due."""
    lease = claim(queue_name)
    if lease:
        run(lease)
    return lease is not None


def run(lease: Lease) -> None:
    try:
        with lease.renewing():
            delay = _run_slice(lease)
        _release(lease, delay)
    except LeaseLost:
        logger.info("The lease of %s was lost.", lease.job)


def claim(queue_name: str) -> Lease | None:
    """Priority goes first. Then comes an instance that has nothing running, so a huge one cannot crowd others out."""
    queue = Job.objects.filter(queue=queue_name)
    due, busy, taken, full = queue.due(), set(), defaultdict[str, set[int]](set), set()
    if abandoned := list(due.filter(seat__isnull=False).values_list("pk", flat=True)):
        with transaction.atomic():
            _unlocked(due.filter(pk__in=abandoned)).update(seat=None)
    for job in queue.exclude(lease_token="").only("instance_id", "lane", "seat", "seats"):
        busy.add(job.instance_id)
        if job.seat is not None:
            taken[job.lane].add(job.seat)
            full |= {job.lane} if len(taken[job.lane]) >= job.seats else set()
    is_busy = Case(When(instance_id__in=[0, *filter(None, busy)], then=1), default=0)
    candidates = due.here().exclude(seats__gt=0, lane__in=full).order_by("-priority", is_busy, "due_at")
    for job in candidates.defer("checkpoint")[:MOST_CANDIDATES]:
        seat = min(set(range(job.seats)) - taken[job.lane], default=None)
        if (seat is not None or not job.seats) and (lease := _take(due, job, seat)):
            return lease
    return None


def _take(due: Jobs, job: Job, seat: int | None) -> Lease | None:
    token = uuid.uuid4().hex
    fields = {"lease_token": token, "failures": job.failures + bool(job.lease_token), "run_again": False, "seat": seat}
    try:
        with transaction.atomic():
            if _unlocked(due.filter(pk=job.pk, lease_token=job.lease_token)).update(due_at=lease_end(), **fields):
                return Lease(Job.objects.get(pk=job.pk))
    except IntegrityError:
        logger.debug("Another worker took the seat of %s.", job)
    return None


def _unlocked(jobs: Jobs) -> Jobs:
    """A worker that froze in a transaction must not hold up the others."""
    return Job.objects.filter(pk__in=list(jobs.select_for_update(skip_locked=True).values_list("pk", flat=True)))


def _run_slice(lease: Lease) -> float | None:
    job = lease.job
    try:
        delay = _attempt(lease, _kind_of(job))
    except LeaseLost:
        raise
    except NewerFormat as refusal:
        logger.error("%s is left for another worker. %s", job, refusal)
        return NEWER_FORMAT_SECONDS
    except Exception:
        logger.exception("%s failed, and will be tried again.", job)
        job.failures += 1
        return float(2 ** min(job.failures, MOST_FAILURES))
    return delay


def _attempt(lease: Lease, kind: JobKind) -> float | None:
    job = lease.job
    # A job from before there were zones learns its instance here, and is then claimed where it belongs.
    if job.instance_id is None and (instance_id := kind.instance_of(job.subject_id)):
        lease.row.update(instance_id=instance_id)
        return 0
    if job.failures >= MOST_FAILURES:
        with lease.held():
            kind.give_up(job, f"The worker failed {job.failures} times in a row. Its log has the cause.")
        return None
    delay = kind.run(lease)
    job.failures = 0
    return delay


def _kind_of(job: Job) -> JobKind:
    try:
        kind: JobKind = import_string(job.kind)
    except ImportError as error:
        raise NewerFormat(f"This kind of job needs a newer Keywatch ({error}).") from None
    return kind


def _release(lease: Lease, delay: float | None) -> None:
    with lease.held():
        if lease.row.filter(run_again=True).exists():
            delay = 0
        if delay is None:
            lease.row.delete()
        else:
            due_at = clock.now() + timedelta(seconds=delay)
            lease.row.update(lease_token="", seat=None, failures=lease.job.failures, due_at=due_at)
