from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from scans.models.instance import Instance


class Inspection(models.Model):
    """A close look at one key."""

    class State(models.TextChoices):
        PENDING = "pending", "Waiting"
        RUNNING = "running", "Running"
        SUCCEEDED = "succeeded", "Done"
        FAILED = "failed", "Failed"
        CANCELLED = "cancelled", "Cancelled"

    UNFINISHED = (State.PENDING, State.RUNNING)
    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="inspections")
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    db = models.PositiveIntegerField("database", default=0)
    key = models.BinaryField()
    urgent = models.BooleanField(default=False)

    state = models.CharField(max_length=20, choices=State.choices, default=State.PENDING)
    # Why it waits, or why it failed.
    status = models.TextField(blank=True)
    # A `KeyReport`, as far as it has come.
    report = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Inspection {self.pk} on {self.instance}"

    def get_absolute_url(self) -> str:
        return reverse("admin:scans_instance_inspection", args=[self.instance_id, self.pk])

    @property
    def is_unfinished(self) -> bool:
        return self.state in self.UNFINISHED

    @property
    def tone(self) -> str:
        return "busy" if self.is_unfinished else {"succeeded": "good", "failed": "critical"}.get(self.state, "")
