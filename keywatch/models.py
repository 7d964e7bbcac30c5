"""Django looks for this app's models here."""

from keywatch.access.models import ApiToken, Membership, Team
from keywatch.audit.models import AuditEvent
from keywatch.jobs.models import Job

__all__ = ["ApiToken", "AuditEvent", "Job", "Membership", "Team"]
