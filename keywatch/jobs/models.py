from django.db import models
from django.utils import timezone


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

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "subject_id", "part"], name="one_job_per_part")]
        indexes = [models.Index(fields=["queue", "due_at"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject_id} {self.part}".strip()
