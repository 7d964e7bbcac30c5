from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from keywatch.pages import TeamAdmin, route
from scans.models import FindingGroup


@admin.register(FindingGroup)
class TriageAdmin(TeamAdmin):
    menu = ("Watch", 15)

    @route("<int:pk>/")
    def detail(self, request: HttpRequest, group: FindingGroup) -> HttpResponse:
        return redirect(group.instance.findings_url(pattern=group.pattern, kind=group.kind))
