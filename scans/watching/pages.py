from django.http import HttpRequest, HttpResponse

from keywatch.pages import TeamAdmin, route
from scans.models import Finding, Instance


class HotPages(TeamAdmin):
    @route("<int:pk>/hot/")
    def hot(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        return self.page(request, "scans/instance/base.html", instance.name, instance=instance, tab="hot")


def hot_finding_page(admin: TeamAdmin, request: HttpRequest, finding: Finding) -> HttpResponse:
    return admin.page(request, "scans/finding.html", finding.label, finding=finding)
