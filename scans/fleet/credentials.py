"""Create and change the logins that a team's instances share."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from keywatch.access.models import Role, Team
from keywatch.access.permissions import visible
from keywatch.audit.trail import record
from keywatch.fields import SecretField, parsed
from keywatch.keyring import CannotDecrypt
from keywatch.servers.errors import ServerError
from keywatch.servers.password_sources import Hosts
from keywatch.servers.sockets import tls_context
from keywatch.servers.target import Tls
from scans.models import Credential


class _NeverFilled(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class CredentialForm(forms.ModelForm):
    password = SecretField(help_text="Stored encrypted, and never shown. Empty keeps the one that is stored.")
    source = forms.ChoiceField(
        label="Password source",
        required=False,
        help_text="A file or variable that the operator has allowed, in place of a password. A site admin chooses it.",
    )
    private_key = SecretField(label="TLS client key", widget=_NeverFilled, max_length=20_000, help_text="PEM text.")

    # Set by whoever makes the form.
    user: User

    class Meta:
        model = Credential
        fields = ["name", "team", "username", "password", "hosts", "source", "certificate", "private_key"]
        widgets = {"hosts": forms.Textarea({"rows": 3})}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        fields: dict[str, Any] = self.fields
        fields["team"].queryset = visible(self.user, Team.objects.all(), Role.ADMIN)
        # Instances of the old team may be using it.
        fields["team"].disabled = bool(self.instance.pk)
        # A source is no team's own, so one team's admin could otherwise log in to another's servers with it.
        offered = [*settings.KEYWATCH_PASSWORD_SOURCES] if self.user.is_superuser else []
        names = dict.fromkeys(filter(None, [self.instance.source, *offered]))
        fields["source"].choices = [("", "None"), *((name, name) for name in names)]

    def clean_hosts(self) -> str:
        return str(parsed(Hosts.parse, self.cleaned_data["hosts"]))

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        namesakes = Credential.objects.filter(team=data["team"], name__iexact=data["name"], is_private=False)
        if namesakes.exclude(pk=self.instance.pk).exists():
            raise forms.ValidationError("The team has a credential with this name.")
        if data["source"] and (data["password"] or data["hosts"]):
            raise forms.ValidationError("A password source brings its own password and hosts. Leave those empty.")
        try:
            password = "" if data["source"] else self._secret("password", "password")
            private_key = data["certificate"] and self._secret("private_key", "TLS client key")
            tls_context(Tls(certificate=data["certificate"], private_key=private_key))
            self.instance.set_secrets(password, private_key)
        except (ServerError, CannotDecrypt) as error:
            raise forms.ValidationError(str(error)) from None
        return data

    def _secret(self, name: str, label: str) -> str:
        """Only someone who knows a secret can send it to more places."""
        if typed := self.cleaned_data[name]:
            return str(typed)
        stored: str = self.instance.secret(name)
        if stored and not set(self.cleaned_data["hosts"].split()) <= set(self.instance.hosts.split()):
            raise forms.ValidationError(f"It may now be sent to more hosts, so type the {label} again.")
        return stored


def form_class(user: User) -> type[CredentialForm]:
    return type("CredentialForm", (CredentialForm,), {"user": user})


@transaction.atomic
def save(user: User, form: CredentialForm) -> Credential:
    verb, what = ("changed", f": {', '.join(form.changed_data) or 'nothing'}") if form.instance.pk else ("created", "")
    credential: Credential = form.save()
    sentence = f"{verb.capitalize()} credential “{credential}”{what}."
    record(user, f"credential.{verb}", credential, sentence, hosts=credential.hosts.split(), source=credential.source)
    return credential
