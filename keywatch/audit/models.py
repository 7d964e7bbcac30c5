from typing import Any, NoReturn

from django.conf import settings
from django.db import models
from django.utils import timezone

from keywatch.access.models import Team


class _AppendOnly(models.QuerySet):
    def update(self, **fields: Any) -> NoReturn:
        raise TypeError("The audit trail cannot be changed.")

    def delete(self) -> NoReturn:
        self.update()


class AuditEvent(models.Model):
    """One thing that happened. No page, call or method changes or deletes one."""

    team_path = "team"

    at = models.DateTimeField("when", default=timezone.now, db_index=True)
    # No constraints: the trail outlives users and teams. A row with no team is for site admins.
    actor = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.DO_NOTHING, null=True, db_constraint=False, related_name="+"
    )
    team = models.ForeignKey(Team, models.DO_NOTHING, null=True, db_constraint=False, related_name="+")
    actor_name = models.CharField("who", max_length=150)
    action = models.CharField(max_length=60)
    subject_type = models.CharField(max_length=60)
    subject_id = models.BigIntegerField()
    summary = models.TextField("what happened")
    details = models.JSONField(default=dict)

    objects = _AppendOnly.as_manager()

    class Meta:
        verbose_name_plural = "audit trail"
        ordering = ["-id"]
        indexes = [models.Index(fields=["subject_type", "subject_id"])]

    def __str__(self) -> str:
        return self.summary

    def save(self, **options: Any) -> None:
        super().save(force_insert=True)

    def delete(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("The audit trail cannot be changed.")
