"""The first page after login: what needs this user."""

from django.contrib import admin
from django.db.models import Count, Q, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from keywatch.access.models import Role
from keywatch.access.permissions import holds_anywhere, user_of, visible
from remediation.models import Remediation
from remediation.workflow import waiting_for
from scans.analysis.cost import Severity
from scans.models import Finding, Instance, Scan

ROWS = 10


def page(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    instances = visible(user, Instance.objects.all())
    findings = visible(user, Finding.objects.filter(state=Finding.State.OPEN))
    remedies = visible(user, Remediation.objects.exclude(state="undone"))
    context = {
        "title": "Overview",
        "instance_count": instances.count(),
        "unreachable": instances.exclude(problem="")[:ROWS],
        "counts": findings.aggregate(open=Count("pk"), serious=Count("pk", filter=Q(severity__gte=Severity.HIGH))),
        "findings": findings.select_related("instance").defer("key")[:ROWS],
        "waiting": waiting_for(user),
        "freed_bytes": remedies.aggregate(total=Sum("freed_bytes"))["total"] or 0,
        "scans": visible(user, Scan.objects.select_related("instance").defer("report"))[:ROWS],
        "may_register": holds_anywhere(user, Role.ADMIN),
    }
    return render(request, "console/home.html", {**admin.site.each_context(request), **context})
