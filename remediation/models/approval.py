from django.conf import settings
from django.db import models
from django.db.models.functions import Coalesce
from django.urls import reverse
from django.utils import timezone

from keywatch.access.models import Team
from remediation.models.policy import PATTERNS_HELP
from remediation.models.remediation import OPEN, Remediation
from scans.models import Instance


class StandingApproval(models.Model):
    """An approval given in advance, within bounds."""

    team_path = "team"

    team = models.ForeignKey(Team, models.CASCADE)
    granted_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    reason = models.TextField()
    instances = models.ManyToManyField(Instance, related_name="+")
    # An instance that has been pointed at another server is no longer covered.
    address_digests = models.JSONField(default=list)
    patterns = models.TextField(help_text=PATTERNS_HELP)
    actions = models.JSONField(default=list)
    # Over all the requests that it approves.
    max_bytes = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Standing approval {self.pk} by {self.granted_by}"

    def get_absolute_url(self) -> str:
        return reverse("admin:remediation_standingapproval_detail", args=[self.pk])

    @property
    def state(self) -> str:
        return "revoked" if self.revoked_at else "expired" if self.expires_at <= timezone.now() else "active"

    @property
    def used_bytes(self) -> int:
        listed = self if hasattr(self, "spent") else with_spending(StandingApproval.objects.all()).get(pk=self.pk)
        return int(vars(listed)["spent"])


class Approval(models.Model):
    # Of a standing approval's bytes. A request that ended before it began gives its share back.
    SPENDS = (
        models.Q(remediation__state__in=OPEN)
        | models.Q(remediation__memory_before__isnull=False)
        | models.Q(remediation__started_at__isnull=False)
    )

    remediation = models.ForeignKey(Remediation, models.CASCADE, related_name="approvals")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    revision = models.PositiveIntegerField()
    plan_digest = models.CharField(max_length=64)
    bytes = models.BigIntegerField()
    standing = models.ForeignKey(StandingApproval, models.CASCADE, null=True, related_name="uses")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["remediation", "revision", "user"], name="one_approval_each")]

    def __str__(self) -> str:
        return f"Approval of request {self.remediation_id} by {self.user}"


def with_spending(rows: "models.QuerySet[StandingApproval]") -> "models.QuerySet[StandingApproval]":
    """So that a list needs no query for each row's `used_bytes`."""
    uses = Approval.objects.filter(Approval.SPENDS, standing=models.OuterRef("pk")).order_by().values("standing")
    return rows.annotate(spent=Coalesce(models.Subquery(uses.annotate(total=models.Sum("bytes")).values("total")), 0))
