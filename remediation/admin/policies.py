from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import TeamAdmin
from remediation import policies
from remediation.models import Policy


@admin.register(Policy)
class PolicyAdmin(TeamAdmin):
    menu = ("Set up", 35)
    edit_role = Role.ADMIN
    form = policies.PolicyForm
    list_display = ["environment", "approvers", "window_hours", "window_days", "protected", "backup_days"]
    when_empty = "Each environment has a policy. Add an instance or an environment first."

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return policies.every_policy()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Model, form: Any, change: bool) -> None:
        policies.save(user_of(request), form)
