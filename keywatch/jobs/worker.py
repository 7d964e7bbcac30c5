"""Claim the most deserving job, and run one slice of it."""

import logging
import uuid
from datetime import timedelta

from django.utils import timezone
from django.utils.module_loading import import_string

from keywatch.jobs.lease import Lease, LeaseLost, lease_end
from keywatch.jobs.models import Job
from keywatch.jobs.queue import JobKind, due, ring

logger = logging.getLogger(__name__)

MOST_FAILURES = 6


def run_next(queue_name: str) -> bool:
    """False if nothing was due."""
    lease = claim(queue_name)
    if lease is None:
        return False
    try:
        with lease.renewing():
            delay = _run_slice(lease)
        _release(lease, delay)
    except LeaseLost:
        logger.info("The lease of %s was lost.", lease.job)
    if due(queue_name).exists():
        ring(queue_name)
    return True


def claim(queue_name: str) -> Lease | None:
    candidates = due(queue_name).order_by("-priority", "due_at").values_list("pk", "lease_token", "failures")
    for pk, abandoned_token, failures in candidates[:20]:
        token = uuid.uuid4().hex
        unclaimed = due(queue_name).filter(pk=pk, lease_token=abandoned_token)
        failures += bool(abandoned_token)
        if unclaimed.update(lease_token=token, due_at=lease_end(), failures=failures, run_again=False):
            job = Job.objects.filter(pk=pk, lease_token=token).first()
            return Lease(job) if job else None
    return None


def _run_slice(lease: Lease) -> float | None:
    job = lease.job
    kind: JobKind = import_string(job.kind)
    if job.failures >= MOST_FAILURES:
        with lease.held():
            kind.give_up(job, f"The worker failed {job.failures} times in a row. Its log has the cause.")
        return None
    try:
        delay = kind.run(lease)
    except LeaseLost:
        raise
    except Exception:
        logger.exception("%s failed, and will be tried again.", job)
        job.failures += 1
        return float(2**job.failures)
    job.failures = 0
    return delay


def _release(lease: Lease, delay: float | None) -> None:
    with lease.held():
        if lease.row.filter(run_again=True).exists():
            delay = 0
        if delay is None:
            lease.row.delete()
        else:
            due_at = timezone.now() + timedelta(seconds=delay)
            lease.row.update(lease_token="", failures=lease.job.failures, due_at=due_at)
