from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from django.conf import settings
from django.db import models
from django.db.models.functions import Coalesce
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from scans.models.instance import Instance

if TYPE_CHECKING:
    from scans.models.finding import Observation


class Scan(models.Model):
    class State(models.TextChoices):
        PENDING = "pending", "Waiting"
        RUNNING = "running", "Running"
        SUCCEEDED = "succeeded", "Complete"
        # Something was missed. What was seen is still reported.
        FAILED = "failed", "Incomplete"
        CANCELLED = "cancelled", "Cancelled"

    UNFINISHED = (State.PENDING, State.RUNNING)
    # `as_of`, for queries.
    AS_OF = Coalesce("snapshot_at", "started_at")
    # It saw every key of the instance, so its totals can be set beside another's.
    WHOLE = models.Q(complete=True, match="", db=None, sample=False)
    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="scans")
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    state = models.CharField(max_length=20, choices=State.choices, default=State.PENDING)
    pace = models.CharField(max_length=10, default="gentle")
    urgent = models.BooleanField(default=False)
    match = models.CharField(max_length=500, blank=True)
    db = models.PositiveIntegerField(null=True)
    sample = models.BooleanField(default=False)
    # It reads RDB files and not the server. It has no pace, and is dated by when they were saved.
    from_files = models.BooleanField(default=False)
    snapshot_at = models.DateTimeField(null=True)
    # An edit to the instance mid-scan must not mix two servers in one report.
    address_digest = models.CharField(max_length=64)
    # Another version sizes the same keys differently, and so does an account that may not use MEMORY USAGE.
    server_version = models.CharField(max_length=40, blank=True, default="")
    sized_by_lengths = models.BooleanField(default=False)

    created_at = models.DateTimeField("requested", default=timezone.now)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    # Why it waits, while it does.
    status = models.TextField(blank=True)
    # Every key in the scan's scope was seen.
    complete = models.BooleanField(default=False)
    gaps = models.JSONField(default=list)
    keys_scanned = models.BigIntegerField(default=0)
    bytes = models.BigIntegerField(default=0)
    big_key_count = models.BigIntegerField(default=0)
    # `Report.summary()`: all but the big keys, which become findings.
    report = models.JSONField(default=dict)
    in_trends = models.BooleanField(default=False)
    # Retention has kept only its largest keys.
    keys_thinned = models.BooleanField(default=False)

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["instance", "-id"], name="scans_of_instance"),
            models.Index(fields=["finished_at"], name="scans_by_end"),
            # The list of scans is filtered and sorted by these.
            *(
                models.Index(fields=[name, "id"], name=f"scans_by_{name}")
                for name in ("state", "keys_scanned", "bytes", "big_key_count")
            ),
            models.Index(fields=["instance"], condition=models.Q(in_trends=False), name="scans_not_in_trends"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["instance"],
                condition=models.Q(state__in=["pending", "running"], from_files=False),
                name="one_scan_at_a_time",
            )
        ]

    def __str__(self) -> str:
        return f"Scan {self.pk} of {self.instance}"

    def get_absolute_url(self) -> str:
        return reverse("admin:scans_scan_report", args=[self.pk])

    @property
    def is_unfinished(self) -> bool:
        return self.state in self.UNFINISHED

    @property
    def as_of(self) -> datetime | None:
        """What it found was true at this time or later."""
        return self.snapshot_at or self.started_at

    @property
    def priority(self) -> int:
        return 10 * self.urgent

    @property
    def is_partial(self) -> bool:
        """It was asked to look at less than the whole instance."""
        return bool(self.match or self.sample or self.db is not None)

    def keys_seen(self) -> "models.QuerySet[Observation]":
        """Its observations of keys, largest first. A join to leave out the crowded patterns would cost far more."""
        crowded = self.instance.findings.filter(kind="pattern").values("pk")
        return self.observations.exclude(finding__in=crowded).order_by("-bytes", "pk")

    @property
    def is_whole(self) -> bool:
        return self.complete and not self.is_partial

    @property
    def outcome(self) -> tuple[str, str]:
        """A label and its tone."""
        if self.state == self.State.FAILED:
            return ("Incomplete", "medium") if self.keys_scanned else ("Failed", "critical")
        if self.state == self.State.SUCCEEDED:
            return ("Complete", "good") if self.complete else ("Sample", "low")
        return self.get_state_display(), "busy" if self.is_unfinished else ""

    @property
    def seconds(self) -> float:
        return ((self.finished_at or timezone.now()) - self.started_at).total_seconds() if self.started_at else 0

    @cached_property
    def parts_under_way(self) -> "list[ScanPart]":
        return list(self.parts.defer("result")) if self.is_unfinished else []

    @cached_property
    def progress(self) -> "Progress":
        parts = self.parts_under_way
        if not parts:
            return Progress(float(not self.is_unfinished), self.keys_scanned, None, self.status)
        weights = [part.keys_expected + 1 for part in parts]
        share = sum(part.progress * weight for part, weight in zip(parts, weights, strict=True)) / sum(weights)
        status = " ".join(dict.fromkeys(part.status for part in parts if part.status))
        seconds_left = self.seconds * (1 - share) / share if share > 0.005 else None
        return Progress(share, sum(part.keys_scanned for part in parts), seconds_left, status)


class Progress(NamedTuple):
    share: float
    keys: int
    seconds_left: float | None
    status: str


class ScanPart(models.Model):
    """One shard's or one file's share of an unfinished scan."""

    scan = models.ForeignKey(Scan, models.CASCADE, related_name="parts")
    progress = models.FloatField(default=0)
    keys_scanned = models.BigIntegerField(default=0)
    keys_expected = models.BigIntegerField(default=0)
    status = models.TextField(blank=True)
    # The shard scan's state: as planned at first, and as it ended once `finished`.
    result = models.JSONField()
    finished = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Part {self.pk} of scan {self.scan_id}"
