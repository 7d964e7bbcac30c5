"""A worker's right to run one job. A thread renews it, so it lapses only if the process dies or freezes."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from keywatch.jobs.models import Job

logger = logging.getLogger(__name__)

SHORTEST_SLICE_SECONDS = 3
LONGEST_SLICE_SECONDS = 30


class LeaseLost(Exception):
    """Another worker has the job now, or it was withdrawn."""


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.KEYWATCH_LEASE_SECONDS)


class Lease:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._started = time.monotonic()

    @property
    def row(self) -> QuerySet[Job]:
        """The job's row, for as long as the lease is ours."""
        return Job.objects.filter(pk=self.job.pk, lease_token=self.job.lease_token)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A transaction whose writes count only if the lease is still ours."""
        with transaction.atomic():
            if not self.row.update(due_at=lease_end()):
                raise LeaseLost
            yield

    def save(self, checkpoint: dict[str, Any]) -> None:
        if not self.row.update(checkpoint=checkpoint, failures=0, due_at=lease_end()):
            raise LeaseLost
        self.job.checkpoint, self.job.failures = checkpoint, 0

    def should_yield(self) -> bool:
        """Whether to end this slice, so that other work gets a turn."""
        elapsed = time.monotonic() - self._started
        waiting = Job.objects.filter(queue=self.job.queue, due_at__lte=timezone.now())
        least_priority = self.job.priority + (elapsed < SHORTEST_SLICE_SECONDS)
        return elapsed > LONGEST_SLICE_SECONDS or waiting.filter(priority__gte=least_priority).exists()

    @contextmanager
    def renewing(self) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._renew_until, args=[stopped], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _renew_until(self, stopped: threading.Event) -> None:
        while not stopped.wait(settings.KEYWATCH_LEASE_SECONDS / 4):
            try:
                self.row.update(due_at=lease_end())
            except DatabaseError as error:
                logger.warning("The lease of %s was not renewed: %s", self.job, error)
            finally:
                connection.close()
