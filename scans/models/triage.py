from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from scans.analysis.cost import Severity
from scans.models.finding import ACTIVE, PUT_ASIDE, TRIAGE_TONES, Finding, Triaged
from scans.models.instance import Instance


class FindingGroup(Triaged):
    """The findings of one instance, kind and pattern: one item to triage. `scans.groups` keeps its figures.

    Its own `triage` and `assignee` are what was last decided for the whole pattern, for keys that join it later.
    """

    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="finding_groups")
    kind = models.CharField(max_length=20, choices=Finding.Kind.choices)
    # Empty for the server's own findings.
    pattern = models.TextField(blank=True)

    # Of the findings that need attention: those that are open, and neither snoozed nor accepted.
    count = models.PositiveIntegerField(default=0)
    bytes = models.BigIntegerField(default=0)
    # 0 if there are none.
    severity = models.PositiveSmallIntegerField(default=0)
    raised_at = models.DateTimeField(null=True)

    # Open findings, by triage.
    new_count = models.PositiveIntegerField(default=0)
    back_again_count = models.PositiveIntegerField(default=0)
    acknowledged_count = models.PositiveIntegerField(default=0)
    snoozed_count = models.PositiveIntegerField(default=0)
    accepted_count = models.PositiveIntegerField(default=0)

    open_count = models.PositiveIntegerField(default=0)
    open_bytes = models.BigIntegerField(default=0)
    open_severity = models.PositiveSmallIntegerField(default=0)
    resolved_count = models.PositiveIntegerField(default=0)

    # The open findings when the pattern's triage was decided.
    decided_count = models.PositiveIntegerField(default=0)
    decided_severity = models.PositiveSmallIntegerField(default=0)

    class Meta:
        verbose_name = "item to triage"
        verbose_name_plural = "triage"
        ordering = ["-severity", "-bytes", "id"]
        constraints = [models.UniqueConstraint(fields=["instance", "kind", "pattern"], name="one_group_per_pattern")]
        indexes = [models.Index(fields=["-severity", "-bytes", "id"], name="groups_worst_first")]

    def __str__(self) -> str:
        return self.pattern or "Server checks"

    def get_absolute_url(self) -> str:
        return reverse("admin:scans_findinggroup_detail", args=[self.pk])

    @property
    def findings(self) -> "models.QuerySet[Finding]":
        """In every state."""
        return Finding.objects.filter(instance=self.instance_id, kind=self.kind, pattern=self.pattern)

    @property
    def tone(self) -> str:
        level = self.severity or self.open_severity
        return Severity(level).name.lower() if level else "good"

    @property
    def badge(self) -> tuple[str, str]:
        return self.tone.title() if self.open_count else "Resolved", self.tone

    @property
    def badges(self) -> list[tuple[str, str]]:
        """How its open findings stand, as labels and tones."""
        counts = {triage: getattr(self, f"{triage.value}_count") for triage in (*ACTIVE, *PUT_ASIDE)}
        return [
            (each.label if count == self.open_count else f"{count:,} {each.label.lower()}", TRIAGE_TONES.get(each, ""))
            for each, count in counts.items()
            if count
        ]


class Comment(models.Model):
    """On one finding, or on a whole pattern."""

    finding = models.ForeignKey(Finding, models.CASCADE, null=True, related_name="comments")
    group = models.ForeignKey(FindingGroup, models.CASCADE, null=True, related_name="comments")
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    author_name = models.CharField(max_length=150)
    at = models.DateTimeField(default=timezone.now)
    text = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Comment {self.pk} by {self.author_name}"
