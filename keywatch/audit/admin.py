from django.contrib import admin

from keywatch.audit.models import AuditEvent
from keywatch.pages import TeamAdmin


@admin.register(AuditEvent)
class AuditEventAdmin(TeamAdmin):
    menu = ("Fix", 90)
    list_display = ["at", "actor_name", "summary", "action"]
    fields = ["at", "actor_name", "action", "summary", "details"]
    sortable_by = ["at"]
    search_fields = ["summary", "actor_name", "action"]
    when_empty = "Every change, request, approval and remedy will be listed here."
