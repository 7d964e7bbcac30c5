from typing import Any

from django.contrib import admin
from django.forms import BaseForm
from django.http import HttpRequest
from django.utils import timezone

from keywatch.access.models import Role
from keywatch.audit.models import AuditEvent
from keywatch.pages import TeamAdmin
from scans import workflow
from scans.fleet.registration import COOLING_OFF, MOVED
from scans.fleet.settings_form import SCHEDULE_FIELDS, THRESHOLD_FIELDS, SettingsForm
from scans.models import Environment


@admin.register(Environment)
class EnvironmentAdmin(TeamAdmin):
    menu = ("Set up", 10)
    view_role = edit_role = Role.ADMIN
    form = SettingsForm
    list_display = ["name", "is_production", *SCHEDULE_FIELDS]
    fieldsets = [
        (None, {"fields": ["name", "is_production"]}),
        ("Schedule", {"fields": [*SCHEDULE_FIELDS]}),
        ("Thresholds", {"fields": [*THRESHOLD_FIELDS]}),
    ]
    when_empty = "Add an environment to give its instances their thresholds and schedule."

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Its policy still binds an instance that has only just left it."""
        moves = AuditEvent.objects.filter(action=MOVED, at__gt=timezone.now() - COOLING_OFF)
        is_needed = obj and moves.filter(details__from_environment=obj.pk).exists()
        return not is_needed and super().has_delete_permission(request, obj)

    def save_model(self, request: HttpRequest, obj: Any, form: BaseForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if {"schedule", "time_zone"} & set(form.changed_data):
            workflow.reschedule(*obj.instance_set.all())
