from django.http import HttpRequest, HttpResponse

from keywatch.pages import TeamAdmin, route
from scans.export import scan_html
from scans.models import Scan


class ExportPages(TeamAdmin):
    @route("<int:pk>/report.html")
    def export(self, request: HttpRequest, scan: Scan) -> HttpResponse:
        return scan_html(scan)
