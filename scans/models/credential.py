import json
from collections.abc import Sequence

from django.conf import settings
from django.db import models

from keywatch.access.models import Team
from keywatch.servers.errors import Unsuitable
from keywatch.servers.password_sources import Hosts, PasswordSource
from keywatch.servers.target import Address, Login

_PURPOSE = b"credential"


class Credential(models.Model):
    """A login that instances of one team can share."""

    team_path = "team"
    sealed_fields = {"sealed": _PURPOSE}

    team = models.ForeignKey(Team, models.PROTECT)
    name = models.CharField(max_length=150)
    username = models.CharField(max_length=200, blank=True, help_text="Empty for the default user.")
    certificate = models.TextField("TLS client certificate", blank=True, help_text="PEM text.")
    # The password and the certificate's private key, encrypted together.
    sealed = models.BinaryField(default=b"")
    # A name in KEYWATCH_PASSWORD_SOURCES.
    source = models.CharField("password source", max_length=60, blank=True)
    hosts = models.TextField(
        "may be sent to",
        blank=True,
        help_text="Like cache-1:6379, *.cache.internal or 10.0.3.0/24. Any other address asks for the password again.",
    )
    # Made for one instance from a password typed there, and deleted when that no longer uses it.
    is_private = models.BooleanField(default=False, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["team", "name"],
                condition=models.Q(is_private=False),
                name="credential_name",
                violation_error_message="The team has a credential with this name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    def set_secrets(self, password: str, private_key: str = "") -> None:
        plain = json.dumps({"password": password, "private_key": private_key}).encode()
        self.sealed = settings.KEYWATCH_KEYRING.seal(plain, _PURPOSE)

    def secret(self, name: str) -> str:
        """The "password" or the "private_key"."""
        if not self.sealed:
            return ""
        return str(json.loads(settings.KEYWATCH_KEYRING.open(bytes(self.sealed), _PURPOSE))[name])

    def may_go_to(self, addresses: Sequence[Address]) -> bool:
        """Without the password being typed again."""
        return (self._source().hosts if self.source else Hosts.parse(self.hosts)).admit(addresses)

    def login_at(self, addresses: Sequence[Address]) -> Login:
        if not self.source:
            return Login(self.username, self.secret("password"))

        def fetch() -> str:
            if not self.may_go_to(addresses):
                raise Unsuitable(f"The operator has not allowed the password source {self.source} for this address.")
            return self._source().read()

        return Login(self.username, fetch_password=fetch)

    def _source(self) -> PasswordSource:
        if self.source not in settings.KEYWATCH_PASSWORD_SOURCES:
            raise Unsuitable(f"The password source {self.source} is not in this host's KEYWATCH_PASSWORD_SOURCES.")
        source: PasswordSource = settings.KEYWATCH_PASSWORD_SOURCES[self.source]
        return source
