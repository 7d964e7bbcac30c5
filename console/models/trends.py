"""Histories that outlive the scans they came from. Each is one row, however long it is."""

from functools import cached_property

from django.db import models

from console.trends.series import Point, pack, unpack
from scans.charts import pattern_url
from scans.models import Finding, Instance, WatchedNode


class History(models.Model):
    series = models.BinaryField(default=b"")

    class Meta:
        abstract = True

    @cached_property
    def points(self) -> list[Point]:
        return unpack(self.series)

    def set_points(self, points: list[Point]) -> None:
        self.points, self.series = points, pack(points)


class Totals(History):
    """As the last whole, complete scan found them."""

    seen_at = models.DateTimeField(null=True)
    bytes = models.BigIntegerField(default=0)
    keys = models.BigIntegerField(default=0)
    # Bytes a day. None where the history is too short to say.
    growth = models.FloatField(null=True)

    class Meta:
        abstract = True


class InstanceTrend(Totals):
    team_path = "instance__team"

    instance = models.OneToOneField(Instance, models.CASCADE, primary_key=True, related_name="trend")

    def __str__(self) -> str:
        return f"Trend of instance {self.pk}"


class PatternTrend(Totals):
    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="pattern_trends", db_index=False)
    pattern = models.TextField()
    digest = models.CharField(max_length=64, db_index=True)
    type = models.CharField(max_length=40, blank=True)
    no_ttl_share = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["instance", "digest"], name="one_trend_per_pattern")]
        indexes = [models.Index(fields=["-growth"], condition=models.Q(growth__gt=0), name="growing_patterns")]

    def __str__(self) -> str:
        return self.pattern

    def get_absolute_url(self) -> str:
        return pattern_url(self.pattern, self.instance_id)


class KeyTrend(History):
    """The observations of a key that retention has taken out of their scans."""

    finding = models.OneToOneField(Finding, models.CASCADE, primary_key=True, related_name="trend")

    def __str__(self) -> str:
        return f"Trend of finding {self.pk}"


class NodeTrend(History):
    """Each day's peak of used memory. A point's `amount` is the node's maxmemory."""

    node = models.OneToOneField(WatchedNode, models.CASCADE, primary_key=True, related_name="trend")
    read_until = models.DateTimeField(null=True)
    # The forecast, and the maxmemory that it is about.
    full_at = models.DateTimeField(null=True)
    limit = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"Trend of node {self.pk}"
