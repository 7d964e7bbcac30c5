"""A worker's right to run one job. A thread renews it, so it lapses only if the process dies or freezes."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import Error, connection, transaction
from django.db.models import Q, QuerySet

from keywatch import clock
from keywatch.jobs.models import Job

logger = logging.getLogger(__name__)

SHORTEST_SLICE_SECONDS = 3
LONGEST_SLICE_SECONDS = 30
GENTLE_NICENESS = 10


class LeaseLost(Exception):
    """Another worker has the job now, or it was withdrawn."""


def lease_end() -> datetime:
    return clock.now() + timedelta(seconds=settings.KEYWATCH_LEASE_SECONDS)


class Lease:
    def __init__(self, job: Job) -> None:
        self.job = job
        # Set by a worker's crew, whose threads each end with their slice.
        self.has_own_thread = False
        self.is_recalled = False
        self.knocking_since: float | None = None
        self._started = time.monotonic()

    @property
    def row(self) -> QuerySet[Job]:
        """The job's row, for as long as the lease is ours."""
        return Job.objects.filter(pk=self.job.pk, lease_token=self.job.lease_token)

    @property
    def seconds(self) -> float:
        """That this slice has run."""
        return time.monotonic() - self._started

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
        """Whether to end this slice, so that other work gets a turn, or the job can go to its new zone."""
        elapsed = self.seconds
        if self.is_recalled or elapsed > LONGEST_SLICE_SECONDS:
            return True
        least_priority = self.job.priority + (elapsed < SHORTEST_SLICE_SECONDS)
        is_here = Q(runs_in=settings.KEYWATCH_ZONE)
        is_waiting = Q(is_here, queue=self.job.queue, due_at__lte=clock.now(), priority__gte=least_priority)
        return bool(Job.objects.with_zone().filter(is_waiting | Q(~is_here, pk=self.job.pk)).exists())

    @contextmanager
    def knocking(self) -> Iterator[None]:
        """Around the first contact with a server, which may be dead. While that lasts, the job takes up neither a
        place in the worker nor a database connection, so use no database inside."""
        if self.has_own_thread and connection.vendor != "sqlite":
            connection.close()
        self.knocking_since = time.monotonic()
        try:
            yield
        finally:
            self.knocking_since = None

    def give_way(self) -> None:
        """Lower this slice's CPU priority. Only Linux does that by thread, and it cannot be taken back."""
        if self.has_own_thread and sys.platform == "linux":
            os.nice(GENTLE_NICENESS)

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
            except Error as error:
                logger.warning("The lease of %s was not renewed: %s", self.job, error)
            finally:
                connection.close()
