"""Django looks for this app's models here."""

from keywatch.access.models import ApiToken, Membership, Team
from keywatch.audit.models import AuditEvent
from keywatch.deployment.models import Fingerprint
from keywatch.jobs.models import Chore, Job, Presence

__all__ = ["ApiToken", "AuditEvent", "Chore", "Fingerprint", "Job", "Membership", "Presence", "Team"]
