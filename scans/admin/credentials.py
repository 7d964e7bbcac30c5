from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from keywatch.access.models import Role
from keywatch.fields import SecretField
from keywatch.keyring import CannotDecrypt
from keywatch.pages import TeamAdmin
from keywatch.servers.errors import ServerError
from keywatch.servers.sockets import tls_context
from keywatch.servers.target import Tls
from scans.models import Credential


class _NeverFilled(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class CredentialForm(forms.ModelForm):
    password = SecretField(help_text="Stored encrypted, and never shown. Empty keeps the one that is stored.")
    private_key = SecretField(label="TLS client key", widget=_NeverFilled, max_length=20_000, help_text="PEM text.")

    class Meta:
        model = Credential
        fields = ["name", "team", "username", "password", "certificate", "private_key"]

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        team = data.get("team") or self.instance.team
        namesakes = Credential.objects.filter(team=team, name__iexact=data["name"], is_private=False)
        if namesakes.exclude(pk=self.instance.pk).exists():
            raise forms.ValidationError("The team has a credential with this name.")
        try:
            password = data["password"] or self.instance.secret("password")
            private_key = data["certificate"] and (data["private_key"] or self.instance.secret("private_key"))
            tls_context(Tls(certificate=data["certificate"], private_key=private_key))
        except (ServerError, CannotDecrypt) as error:
            raise forms.ValidationError(str(error)) from None
        self.instance.set_secrets(password, private_key)
        return data


@admin.register(Credential)
class CredentialAdmin(TeamAdmin):
    menu = ("Set up", 20)
    view_role = edit_role = Role.ADMIN
    form = CredentialForm
    list_display = ["name", "team", "username"]
    list_select_related = ["team"]
    search_fields = ["name", "username"]
    when_empty = "Add a login here to share it among a team's instances, or to use a TLS client certificate."

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(is_private=False)

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> list[str]:
        """Instances of the old team may be using it."""
        return ["team"] if obj else []
