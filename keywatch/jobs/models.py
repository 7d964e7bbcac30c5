from typing import Any, Self

from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.models.functions import Coalesce
from django.utils import timezone

from keywatch import clock


def instances() -> models.QuerySet[Any]:
    model: type[models.Model] = apps.get_model(settings.KEYWATCH_INSTANCE_MODEL)
    return model._default_manager.order_by()


class Jobs(models.QuerySet["Job"]):
    def due(self) -> Self:
        return self.filter(due_at__lte=clock.now())

    def with_zone(self) -> Any:
        """Adds `runs_in`. It is looked up each time, so a job that waits follows its instance to a new zone."""
        own = instances().filter(pk=models.OuterRef("instance_id")).values("network_zone")
        return self.annotate(runs_in=Coalesce(models.Subquery(own), "zone", output_field=models.CharField()))

    def here(self) -> Self:
        """Those of this process's zone."""
        return self.with_zone().filter(runs_in=settings.KEYWATCH_ZONE)  # type: ignore[no-any-return]


class Job(models.Model):
    """Work that is not finished yet. The row goes when the work is done."""

    kind = models.CharField(max_length=200, help_text="Dotted name of a JobKind.")
    subject_id = models.BigIntegerField()
    part = models.CharField(max_length=200, blank=True)
    queue = models.CharField(max_length=40)
    priority = models.SmallIntegerField(default=0)
    # While a worker holds the job this is the end of its lease, so abandoned work simply falls due again.
    due_at = models.DateTimeField(default=timezone.now)
    lease_token = models.CharField(max_length=32, blank=True)
    checkpoint = models.JSONField(default=dict)
    failures = models.PositiveIntegerField(default=0, help_text="Crashes and errors since the last checkpoint.")
    run_again = models.BooleanField(default=False, help_text="It was asked for while a worker held it.")
    # The job runs in the zone that its instance has at that moment. `zone` is for a job that has no instance.
    instance_id = models.BigIntegerField(null=True)
    zone = models.CharField(max_length=30, blank=True)
    # A lane has only so many seats, and a job in it runs only while it has one.
    lane = models.CharField(max_length=300, blank=True)
    seats = models.PositiveSmallIntegerField(default=0)
    seat = models.PositiveSmallIntegerField(null=True)

    objects = Jobs.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["kind", "subject_id", "part"], name="one_job_per_part"),
            models.UniqueConstraint(fields=["lane", "seat"], name="one_job_per_seat"),
        ]
        indexes = [models.Index(fields=["queue", "due_at"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject_id} {self.part}".strip()


class Chore(models.Model):
    """When a chore is next due. Workers take turns on this row, so two beats double nothing."""

    is_transient = True

    name = models.CharField(max_length=200, primary_key=True)
    due_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class Presence(models.Model):
    """A worker's sign of life, or beat's. A worker that stops in good order takes its row with it."""

    is_transient = True

    name = models.CharField(max_length=300, primary_key=True)
    zone = models.CharField(max_length=30, blank=True)
    queues = models.JSONField(default=list)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    skew_seconds = models.FloatField(default=0)
    # What must agree between hosts: the version, the encryption keys' IDs and the backup storage's mark.
    setup = models.JSONField(default=dict)

    def __str__(self) -> str:
        return self.name
