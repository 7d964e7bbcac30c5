import hashlib
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from keywatch import keynames
from keywatch.access.models import Team
from keywatch.servers.target import Address, Login, Target, Tls, parse_address_map
from scans import schedules
from scans.analysis.thresholds import Limits, Thresholds
from scans.models.credential import Credential
from scans.models.environment import Environment, KeyLimits, ScanSettings

# Together these decide which server gets the passwords, and which keys a name means.
ADDRESS_FIELDS = (
    "host",
    "port",
    "db",
    "use_tls",
    "verify_tls",
    "ca_certificate",
    "sentinel_service",
    "address_map",
    "network_zone",
)
CREDENTIAL_FIELDS = ("scan_credential", "remediation_credential", "sentinel_credential")


def _credential(label: str, help_text: str) -> Any:
    return models.ForeignKey(
        Credential,
        models.RESTRICT,
        null=True,
        blank=True,
        related_name="+",
        verbose_name=label,
        help_text=help_text,
    )


class Instance(ScanSettings):
    """A registered deployment: one server, a replicated or Sentinel group, or a whole cluster."""

    team_path = "team"

    name = models.CharField(max_length=100)
    team = models.ForeignKey(Team, models.PROTECT)
    environment = models.ForeignKey(Environment, models.PROTECT)

    host = models.CharField(max_length=255, help_text="A name, an IP address, or the path of a Unix socket.")
    port = models.PositiveIntegerField(default=6379)
    db = models.PositiveIntegerField("database", null=True, blank=True, help_text="Empty for every database.")
    use_tls = models.BooleanField("use TLS", default=False)
    verify_tls = models.BooleanField("verify the certificate", default=True)
    ca_certificate = models.TextField("CA certificate", blank=True, help_text="PEM text, for a private CA.")
    sentinel_service = models.CharField(max_length=200, blank=True, help_text="If the Sentinel watches several.")
    address_map = models.TextField(
        blank=True, help_text="For nodes behind NAT, one to a line: announced:6379 = reachable:7001"
    )
    scan_credential = _credential("scan with", "A read-only account is enough.")
    remediation_credential = _credential("remediate with", "Empty to use the account that scans.")
    sentinel_credential = _credential("Sentinel login", "If the Sentinels have a password of their own.")
    allow_remediation = models.BooleanField(default=False, help_text="Let approved requests change this server.")
    mask_key_names = models.BooleanField(
        default=False, help_text="Hide the variable parts of key names in alerts, exports and the API."
    )
    network_zone = models.SlugField(max_length=30, blank=True, help_text="Only workers of this zone will connect.")
    next_scan_at = models.DateTimeField(null=True, editable=False, db_index=True)

    # What the last check of the connection found.
    checked_at = models.DateTimeField(null=True, editable=False)
    problem = models.TextField(blank=True, editable=False)
    survey = models.JSONField(default=dict, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"),
                "team",
                name="instance_name",
                violation_error_message="The team has an instance with this name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("admin:scans_instance_overview", args=[self.pk])

    def findings_url(self, **filters: object) -> str:
        return f"{reverse('admin:scans_finding_changelist')}?{urlencode({'instance__id__exact': self.pk, **filters})}"

    @property
    def health(self) -> tuple[str, str]:
        """A label and its tone."""
        if self.problem:
            return "Unreachable", "critical"
        return ("Reachable", "good") if self.checked_at else ("Not checked", "")

    @property
    def url(self) -> str:
        """Safe to show."""
        return self._target_without_logins().url

    @property
    def address_digest(self) -> str:
        """Changes whenever the instance might mean another server."""
        # Stored digests from before there were zones must still match.
        names = [name for name in ADDRESS_FIELDS if name != "network_zone" or self.network_zone]
        return hashlib.sha256(repr([getattr(self, name) for name in names]).encode()).hexdigest()

    @property
    def destinations(self) -> list[Address]:
        """The addresses that whoever registered it has chosen. The server itself names the others."""
        return [Address(self.host, self.port), *parse_address_map(self.address_map).values()]

    def target(self, *, for_remediation: bool = False) -> Target:
        """May raise `CannotDecrypt`."""
        credential = (for_remediation and self.remediation_credential) or self.scan_credential
        target = self._target_without_logins()
        holder = credential if credential and credential.certificate else self.scan_credential
        if target.tls and holder:
            tls = replace(target.tls, certificate=holder.certificate, private_key=holder.secret("private_key"))
            target = replace(target, tls=tls)
        return replace(
            target,
            login=credential.login_at(self.destinations) if credential else Login(),
            sentinel_login=sentinel.login_at(self.destinations) if (sentinel := self.sentinel_credential) else Login(),
        )

    def setting(self, name: str) -> Any:
        """The instance's own value of a `ScanSettings` field, or else its environment's."""
        own = getattr(self, name)
        return getattr(self.environment, name) if own in (None, "") else own

    @property
    def zone(self) -> str:
        return self.setting("time_zone") or "UTC"

    def thresholds(self) -> Thresholds:
        limits = _overlay(_overlay(Limits(), self.environment), self)
        rules = tuple((keynames.parse(rule.pattern), _overlay(limits, rule)) for rule in self.rules.all())
        return Thresholds(limits, rules, self.setting("pattern_keys") or Thresholds.pattern_keys)

    def quiet_until(self) -> datetime | None:
        """The end of the quiet hours, if they are on now."""
        return schedules.end_of_hours(self.setting("quiet_hours"), self.zone, timezone.now())

    def next_scheduled_scan(self) -> datetime | None:
        return schedules.next_run(self.setting("schedule"), self.zone, timezone.now())

    def _target_without_logins(self) -> Target:
        return Target(
            Address(self.host, self.port),
            tls=Tls(self.verify_tls, self.ca_certificate) if self.use_tls else None,
            db=self.db,
            sentinel_service=self.sentinel_service,
            address_map=parse_address_map(self.address_map),
            peers=tuple(Address(*peer) for peer in self.survey.get("peers", [])),
        )


class ThresholdRule(KeyLimits):
    team_path = "instance__team"

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="rules")
    pattern = models.CharField(max_length=200, help_text="Like product:*:json. The first that matches applies.")

    class Meta:
        ordering = ["id"]
        verbose_name = "threshold for a key pattern"
        verbose_name_plural = "thresholds for key patterns"

    def __str__(self) -> str:
        return self.pattern


def _overlay(limits: Limits, own: KeyLimits) -> Limits:
    values = {"string_bytes": own.string_bytes, "elements": own.collection_length, "memory_bytes": own.memory_bytes}
    return replace(limits, **{name: value for name, value in values.items() if value is not None})
