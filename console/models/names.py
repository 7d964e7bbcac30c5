"""Patterns and key names, across the fleet."""

from django.db import models

from keywatch.access.models import Team
from scans.charts import pattern_url
from scans.models import Instance


class Pattern(models.Model):
    """A pattern in one team's instances. Another team that has the same pattern has a row of its own."""

    team_path = "team"

    team = models.ForeignKey(Team, models.CASCADE, related_name="+", db_index=False)
    pattern = models.TextField()
    digest = models.CharField(max_length=64, db_index=True)

    name = models.CharField(max_length=100, blank=True)
    # Text, since those who own the keys often have no login here. It grants nothing, and reveals no team.
    owner = models.CharField("owning team", max_length=100, blank=True)

    instances = models.PositiveIntegerField(default=0)
    keys = models.BigIntegerField(default=0)
    bytes = models.BigIntegerField(default=0)
    growth = models.FloatField(default=0)

    class Meta:
        ordering = ["-bytes", "id"]
        constraints = [models.UniqueConstraint(fields=["team", "digest"], name="one_pattern_per_team")]
        indexes = [models.Index(fields=["-bytes", "id"])]

    def __str__(self) -> str:
        return self.pattern

    def get_absolute_url(self) -> str:
        return pattern_url(self.pattern)


class SearchIndex(models.Model):
    """The names of some of an instance's findings.

    Both databases search a megabyte of text many times faster as a few long rows than as a row for each name.
    """

    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="+")
    # Every finding up to this ID was in some row when this one was written.
    newest = models.BigIntegerField(db_index=True)
    # In lower case, each between two line breaks, in the order of `finding_ids`.
    names = models.TextField()
    finding_ids = models.JSONField()
    size = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return f"Names in instance {self.instance_id}"
