"""What the overview shows, worked out ahead so that no page has to read every finding."""

from django.db import models
from django.urls import reverse

from console import wording
from scans.models import Finding, Instance


class Outlook(models.Model):
    """How one instance stands. `console.refresh` rewrites it each minute, and after each scan."""

    class Level(models.IntegerChoices):
        CALM = 0
        LOW = 1
        MEDIUM = 2
        HIGH = 3
        CRITICAL = 4

    SCAN_TROUBLE = models.Q(scan_failed=True) | models.Q(scan_overdue=True)
    FILLING = models.Q(full_at__isnull=False, is_cache=False)
    team_path = "instance__team"

    instance = models.OneToOneField(Instance, models.CASCADE, primary_key=True, related_name="outlook")
    # From 0 to 100. The worst reason sets the level, and the others add a little within it.
    risk = models.PositiveSmallIntegerField(default=0)
    level = models.PositiveSmallIntegerField(choices=Level.choices, default=Level.CALM)
    # Sentences, worst first.
    reasons = models.JSONField(default=list)

    # Of the primary that is closest to its maxmemory, or else the largest. None is unknown, or no limit.
    node = models.CharField(max_length=300, blank=True)
    used_bytes = models.BigIntegerField(null=True)
    max_bytes = models.BigIntegerField(null=True)
    memory_share = models.FloatField(null=True)
    # It makes room by evicting, so being full is usual.
    is_cache = models.BooleanField(default=False)
    # When the first primary reaches its maxmemory, where the history supports a forecast.
    full_at = models.DateTimeField(null=True)
    full_node = models.CharField(max_length=300, blank=True)

    # Of the last whole, complete scan. `growth` is in bytes a day, and `sparkline` has recent sizes.
    bytes = models.BigIntegerField(null=True)
    growth = models.FloatField(null=True)
    sparkline = models.JSONField(default=list)

    # Without those that are snoozed or accepted.
    findings = models.BigIntegerField(default=0)
    serious_findings = models.BigIntegerField(default=0)

    # The last scan that ended. No foreign key, so that retention need not ask.
    last_scan_id = models.BigIntegerField(null=True)
    scanned_at = models.DateTimeField(null=True)
    scan_failed = models.BooleanField(default=False)
    scan_overdue = models.BooleanField(default=False)
    scan_problem = models.TextField(blank=True)

    # The team whose pattern totals include this instance.
    counted_for = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["-risk", "instance_id"]
        verbose_name_plural = "risk ranking"

    def __str__(self) -> str:
        return f"Outlook of instance {self.pk}"

    @property
    def tone(self) -> str:
        return self.Level(self.level).name.lower() if self.level else "good"

    @property
    def badge(self) -> tuple[str, str]:
        """A label and its tone."""
        return self.get_level_display(), self.tone

    @property
    def memory_forecast(self) -> str:
        return wording.filling(self.full_at, self.full_node) if self.full_at else ""

    @property
    def trends_url(self) -> str:
        return reverse("admin:console_instancetrend_trends", args=[self.pk])


class KeyForecast(models.Model):
    """A key that nears a threshold, or one of its instance's fastest growing. Each scan replaces an instance's rows."""

    team_path = "instance__team"

    finding = models.OneToOneField(Finding, models.CASCADE, primary_key=True, related_name="forecast")
    instance = models.ForeignKey(Instance, models.CASCADE, related_name="+")
    # Bytes a day.
    growth = models.FloatField(null=True)

    # For a key that nears a threshold. `unit` is "bytes", or a plural such as "fields".
    value = models.BigIntegerField(default=0)
    limit = models.BigIntegerField(default=0)
    unit = models.CharField(max_length=20, blank=True)
    measure = models.CharField(max_length=10, blank=True)
    crosses_at = models.DateTimeField(null=True)
    # The soonest to cross come first, and then the closest. None for a key that is big already.
    rank = models.FloatField(null=True)

    class Meta:
        verbose_name_plural = "near a threshold"
        indexes = [
            models.Index(fields=["rank", "finding", "instance"], name="nearest_keys"),
            models.Index(fields=["-growth"], condition=models.Q(growth__gt=0), name="growing_keys"),
        ]

    def __str__(self) -> str:
        return f"Forecast of finding {self.pk}"

    @property
    def share(self) -> float:
        return self.value / max(self.limit, 1)

    @property
    def standing(self) -> str:
        value = wording.amount(self.value, self.unit).removesuffix(f" {self.unit}")
        return f"{value} of {wording.amount(self.limit, self.unit)}"

    @property
    def sentence(self) -> str:
        return wording.crossing(self.limit, self.unit, self.crosses_at) if self.crosses_at else ""
