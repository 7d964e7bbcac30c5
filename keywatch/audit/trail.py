from typing import Any

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet

from keywatch.audit.models import AuditEvent


def record(actor: User | None, action: str, subject: Model, summary: str, **details: Any) -> None:
    """Call it in the transaction that makes the change. No actor means a worker or the host's operator."""
    team_path = getattr(subject, "team_path", None)
    subjects = subject.__class__._default_manager.filter(pk=subject.pk)
    AuditEvent.objects.create(
        actor=actor,
        actor_name=actor.username if actor else "Keywatch",
        team_id=subjects.values_list(team_path, flat=True).first() if team_path else None,
        action=action,
        subject_type=subject._meta.label_lower,
        subject_id=subject.pk,
        summary=summary,
        details=details,
    )


def history(subject: Model) -> QuerySet[AuditEvent]:
    return AuditEvent.objects.filter(subject_type=subject._meta.label_lower, subject_id=subject.pk).order_by("id")
