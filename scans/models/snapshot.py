from datetime import datetime

from django.db import models

from scans import schedules
from scans.models.instance import Instance
from scans.models.scan import Scan


class SnapshotFile(models.Model):
    """An RDB file that a scan reads."""

    scan = models.ForeignKey(Scan, models.CASCADE, related_name="files")
    # One of the operator's sources, or empty for an upload.
    source = models.CharField(max_length=100, blank=True)
    path = models.TextField()
    label = models.TextField()
    bytes = models.BigIntegerField()
    # Of a file that was picked up, to tell it from its successor. None once it is worth picking up again.
    modified_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.label


class PickUp(models.Model):
    """Where an instance's backups arrive, and when to look."""

    team_path = "instance__team"

    instance = models.OneToOneField(Instance, models.CASCADE, related_name="pick_up")
    source = models.CharField(max_length=100)
    # A glob on each line, one for each shard.
    patterns = models.TextField()
    schedule = models.CharField(max_length=100)
    next_at = models.DateTimeField(null=True, db_index=True)
    looked_at = models.DateTimeField(null=True)
    # What the last look found, as a sentence.
    outcome = models.TextField(blank=True)
    has_failed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Pick-up for {self.instance}"

    def next_after(self, moment: datetime) -> datetime | None:
        return schedules.next_run(self.schedule, self.instance.zone, moment)
