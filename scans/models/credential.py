import json

from django.conf import settings
from django.db import models

from keywatch.access.models import Team
from keywatch.servers.target import Login

_PURPOSE = b"credential"


class Credential(models.Model):
    """A login that instances of one team can share."""

    team_path = "team"

    team = models.ForeignKey(Team, models.PROTECT)
    name = models.CharField(max_length=150)
    username = models.CharField(max_length=200, blank=True, help_text="Empty for the default user.")
    certificate = models.TextField("TLS client certificate", blank=True, help_text="PEM text.")
    # The password and the certificate's private key, encrypted together.
    sealed = models.BinaryField(default=b"")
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

    @property
    def login(self) -> Login:
        return Login(self.username, self.secret("password"))
