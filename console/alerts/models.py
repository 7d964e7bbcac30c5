import json
import uuid

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from keywatch import formats
from keywatch.access.models import Team
from keywatch.notifications import CHANNELS
from keywatch.notifications.channel import Endpoint
from scans.analysis.cost import Severity
from scans.models.finding import SEVERITIES

FORMAT = 1


class Topic(models.TextChoices):
    FINDINGS = "findings", "New or worse findings"
    MEMORY = "memory", "Memory running out"
    SCANS = "scans", "Failed or overdue scans"
    APPROVALS = "approvals", "Approvals wanted"
    RESULTS = "results", "Remediation results"
    DIGEST = "digest", "Weekly digest"


TEST = "test"


class Destination(models.Model):
    team_path = "team"
    sealed_fields = {"sealed": b"destination"}

    name = models.CharField(max_length=100)
    # None for the whole fleet, which only site admins see and set.
    team = models.ForeignKey(Team, models.CASCADE, null=True, blank=True, related_name="destinations")
    channel = models.CharField(max_length=20)
    # The address and the secret, and the part of the address that may be shown.
    sealed = models.BinaryField()
    hint = models.TextField()
    topics = models.JSONField(default=list)
    least_severity = models.PositiveSmallIntegerField(choices=SEVERITIES, default=Severity.MEDIUM.value)
    enabled = models.BooleanField(default=True)

    # When it was added or turned on again. What happened before is not news to it.
    listening_since = models.DateTimeField(default=timezone.now)
    next_digest_at = models.DateTimeField(null=True)
    # The last attempt, and why it failed if it did.
    tried_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)

    class Meta:
        ordering = ["name", "id"]
        verbose_name = "alert destination"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("admin:console_destination_detail", args=[self.pk])

    @property
    def service(self) -> str:
        return CHANNELS[self.channel].label

    @property
    def topic_labels(self) -> list[str]:
        return [topic.label for topic in Topic if topic in self.topics]

    @property
    def badge(self) -> tuple[str, str]:
        """A label and its tone."""
        if not self.enabled:
            return "Off", ""
        if self.problem:
            return "Failing", "critical"
        return ("Working", "good") if self.tried_at else ("Not tried", "")

    def endpoint(self) -> Endpoint:
        """May raise `CannotDecrypt`."""
        stored = json.loads(settings.KEYWATCH_KEYRING.open(bytes(self.sealed), self.sealed_fields["sealed"]))
        formats.require(stored["format"], FORMAT, "This destination")
        return Endpoint(stored["address"], stored["secret"])

    def set_endpoint(self, endpoint: Endpoint) -> None:
        plain = json.dumps({"format": FORMAT, "address": endpoint.address, "secret": endpoint.secret})
        self.sealed = settings.KEYWATCH_KEYRING.seal(plain.encode(), self.sealed_fields["sealed"])


class Delivery(models.Model):
    """One message for one destination."""

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        FAILED = "failed"

    team_path = "destination__team"

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="deliveries", db_index=False)
    message_id = models.UUIDField(default=uuid.uuid4)
    topic = models.CharField(max_length=20, choices=[*Topic.choices, (TEST, "Test")])
    severity = models.PositiveSmallIntegerField(choices=SEVERITIES)
    # It never holds a key's name.
    subject = models.TextField()
    format = models.PositiveSmallIntegerField(default=FORMAT)
    # The worst of its events, each an `Event` as a dict, and how many there were.
    events = models.JSONField(default=list)
    event_count = models.PositiveIntegerField(default=0)

    state = models.CharField(max_length=20, choices=State.choices, default=State.WAITING)
    attempts = models.PositiveSmallIntegerField(default=0)
    # Why it waits, or why it failed.
    problem = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    next_attempt_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        indexes = [models.Index(fields=["destination", "-id"])]

    def __str__(self) -> str:
        return self.subject

    def get_absolute_url(self) -> str:
        return reverse("admin:console_delivery_detail", args=[self.pk])

    @property
    def badge(self) -> tuple[str, str]:
        """A label and its tone."""
        if self.state == self.State.WAITING:
            return ("Retrying", "medium") if self.attempts and self.problem else ("Waiting", "busy")
        return self.get_state_display(), "good" if self.state == self.State.SENT else "critical"


class Told(models.Model):
    """What was last said about an instance or a request, so that it is not said again."""

    topic = models.CharField(max_length=20)
    subject_id = models.BigIntegerField()
    version = models.CharField(max_length=100, blank=True)
    level = models.PositiveSmallIntegerField(default=0)
    # Since when it has not been so.
    over_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["topic", "subject_id"], name="told_once")]

    def __str__(self) -> str:
        return f"{self.topic} {self.subject_id}"


class Bookmark(models.Model):
    """Findings that were raised up to `through` have been told. An instance has one only while it lags the fleet's."""

    FLEET = 0

    instance_id = models.BigIntegerField()
    # Hot keys have their own, so that they do not wait for a long scan.
    is_hot = models.BooleanField(default=False)
    through = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["instance_id", "is_hot"], name="one_bookmark")]

    def __str__(self) -> str:
        return f"Instance {self.instance_id} through {self.through}"
