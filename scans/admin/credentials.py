from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import TeamAdmin
from scans.fleet import credentials
from scans.models import Credential


@admin.register(Credential)
class CredentialAdmin(TeamAdmin):
    menu = ("Set up", 20)
    view_role = edit_role = Role.ADMIN
    list_display = ["name", "team", "username", "hosts", "source"]
    list_select_related = ["team"]
    search_fields = ["name", "username"]
    when_empty = "Add a login here to share it among a team's instances, or to use a TLS client certificate."

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(is_private=False)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return credentials.form_class(user_of(request))

    def save_model(self, request: HttpRequest, obj: Model, form: Any, change: bool) -> None:
        credentials.save(user_of(request), form)
