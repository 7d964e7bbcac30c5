import builtins

from django.db import models
from django.urls import reverse
from django.utils import timezone

from keywatch import keynames
from scans.analysis.cost import Severity
from scans.models.instance import Instance
from scans.models.scan import Scan


class Finding(models.Model):
    """One row per key, pattern or server problem, however many scans have seen it."""

    class Kind(models.TextChoices):
        BIG_KEY = "big_key", "Big key"
        HOT_KEY = "hot_key", "Hot key"
        PATTERN = "pattern", "Crowded pattern"
        SERVER = "server", "Server"

    class State(models.TextChoices):
        OPEN = "open", "Open"
        RESOLVED = "resolved", "Resolved"

    KEY_KINDS = (Kind.BIG_KEY, Kind.HOT_KEY)
    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="findings")
    kind = models.CharField(max_length=20, choices=Kind.choices)
    db = models.PositiveIntegerField("database", default=0)
    # The key's name; for the other kinds, the pattern or the name of the check.
    key = models.BinaryField()
    key_digest = models.CharField(max_length=64)
    # The name as text, cut if it is very long. For a server finding, its headline.
    label = models.TextField("name")
    pattern = models.TextField(blank=True)
    node = models.CharField(max_length=300, blank=True)

    state = models.CharField(max_length=20, choices=State.choices, default=State.OPEN)
    severity = models.PositiveSmallIntegerField(choices=[(level.value, level.name.title()) for level in Severity])
    type = models.CharField(max_length=40, blank=True)
    bytes = models.BigIntegerField("size", default=0)
    estimated = models.BooleanField(default=False)
    # Bytes of a string, elements of a collection, or keys of a pattern.
    length = models.BigIntegerField(null=True)
    encoding = models.CharField(max_length=40, blank=True)
    # When last seen: -1 for no TTL, None for unknown.
    ttl_ms = models.BigIntegerField(null=True)
    # A big key's `exceeds`, a pattern's `no_ttl_share`, a server finding's `explanation` and `advice`.
    details = models.JSONField(default=dict)

    first_seen_at = models.DateTimeField("first seen", default=timezone.now)
    last_seen_at = models.DateTimeField("last seen", default=timezone.now)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-severity", "-bytes", "id"]
        constraints = [
            models.UniqueConstraint(fields=["instance", "kind", "db", "key_digest"], name="one_finding_per_subject")
        ]
        indexes = [models.Index(fields=["state", "-severity", "-bytes"])]

    def __str__(self) -> str:
        return self.label

    def get_absolute_url(self) -> str:
        return reverse("admin:scans_finding_explain", args=[self.pk])

    @property
    def tone(self) -> str:
        return Severity(self.severity).name.lower()

    @property
    def what(self) -> str:
        if rate := self.details.get("ops_per_second"):
            return f"Hot key, {rate:,.0f}/s"
        return self.type if self.kind == self.Kind.BIG_KEY else self.get_kind_display()

    @property
    def badge(self) -> tuple[str, str]:
        """A label and its tone."""
        return ("Resolved", "good") if self.state == self.State.RESOLVED else (self.tone.title(), self.tone)

    @classmethod
    def of_key(cls, instance: Instance, db: int, key: builtins.bytes) -> "models.QuerySet[Finding]":
        return cls.objects.filter(instance=instance, kind=cls.Kind.BIG_KEY, db=db, key_digest=keynames.digest(key))


class Observation(models.Model):
    """A finding's size as one scan saw it."""

    finding = models.ForeignKey(Finding, models.CASCADE, related_name="observations")
    scan = models.ForeignKey(Scan, models.CASCADE, related_name="observations")
    at = models.DateTimeField()
    bytes = models.BigIntegerField()
    length = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["at"]
        constraints = [models.UniqueConstraint(fields=["finding", "scan"], name="one_observation_per_scan")]

    def __str__(self) -> str:
        return f"Finding {self.finding_id} at {self.at}"
