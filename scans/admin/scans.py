from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import SeenValuesFilter, TeamAdmin, route
from keywatch.templatetags.keywatch import ago, duration, pill, size
from scans import charts, workflow
from scans.admin.exports import ExportPages
from scans.models import Scan

MOST_PATTERN_ROWS = 100


@admin.register(Scan)
class ScanAdmin(ExportPages, TeamAdmin):
    menu = ("Watch", 30)
    list_display = ["__str__", "result", "requested", "by", "took", "keys", "memory", "big_key_count"]
    list_filter = ["state", ("instance", SeenValuesFilter)]
    list_select_related = ["instance", "requested_by"]
    search_fields = ["instance__name"]
    actions = ["compare"]
    when_empty = "No scan has run yet. Open an instance and choose Scan now, or give it a schedule."

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).defer("report")

    def change_view(self, request: HttpRequest, object_id: str, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect("../")

    def result(self, scan: Scan) -> str:
        return pill(*scan.outcome)

    @admin.display(ordering="id")
    def requested(self, scan: Scan) -> str:
        return ago(scan.created_at)

    def by(self, scan: Scan) -> str:
        return str(scan.requested_by or "Schedule")

    def took(self, scan: Scan) -> str | None:
        return duration(scan.seconds) if scan.started_at else None

    @admin.display(ordering="keys_scanned")
    def keys(self, scan: Scan) -> str:
        return f"{scan.keys_scanned:,}"

    @admin.display(ordering="bytes", description="Size")
    def memory(self, scan: Scan) -> str:
        return size(scan.bytes)

    @admin.action(description="Compare two scans")
    def compare(self, request: HttpRequest, scans: QuerySet) -> HttpResponse | None:
        chosen = list(scans.order_by(Scan.AS_OF.asc(), "pk").values_list("pk", flat=True)[:3])
        if len(chosen) != 2:
            messages.error(request, "Select exactly two scans to compare.")
            return None
        return redirect(f"{reverse('admin:console_instancetrend_compare')}?before={chosen[0]}&after={chosen[1]}")

    @route("<int:pk>/")
    def report(self, request: HttpRequest, scan: Scan) -> HttpResponse:
        patterns = scan.report.get("patterns", [])
        biggest = list(scan.keys_seen().filter(near=False).prefetch_related("finding")[: charts.MOST_BARS])
        return self.page(
            request,
            "scans/report.html",
            str(scan),
            scan=scan,
            report=scan.report,
            progress=scan.progress,
            patterns=[
                {**row, "url": charts.pattern_url(row["pattern"], scan.instance_id)}
                for row in patterns[:MOST_PATTERN_ROWS]
            ],
            charts=charts.of_report(scan, biggest) if patterns else {},
        )

    @route("<int:pk>/progress/")
    def progress(self, request: HttpRequest, scan: Scan) -> HttpResponse:
        if not scan.is_unfinished:
            return HttpResponse(status=204)
        return render(request, "scans/progress.html", {"scan": scan, "progress": scan.progress})

    @route("<int:pk>/cancel/", Role.DBA, post_only=True)
    def cancel(self, request: HttpRequest, scan: Scan) -> HttpResponse:
        return redirect(workflow.cancel(user_of(request), scan))

    @route("<int:pk>/urgent/", Role.DBA, post_only=True)
    def urgent(self, request: HttpRequest, scan: Scan) -> HttpResponse:
        return redirect(workflow.mark_urgent(user_of(request), scan))
