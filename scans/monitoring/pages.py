"""An instance's load, slow log, audit and inspect pages."""

from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.utils import timezone

from keywatch import keynames
from keywatch.access.models import Role
from keywatch.access.permissions import holds, user_of
from keywatch.pages import TeamAdmin, posted, route
from keywatch.refusals import Refusal
from scans.models import Finding, Instance, LoadSample, WatchedNode
from scans.monitoring import audit, charts, inspections, outcomes, samples, slow_commands

RANGES = {"1": "Hour", "6": "6 hours", "24": "Day", "168": "Week", "2160": "90 days"}
DEFAULT_RANGE = "6"
# As many as there are colours.
MOST_LINES = 8


class InspectForm(forms.Form):
    key = forms.CharField(
        help_text=r"The whole name. Write a byte that cannot be typed as \xHH, and a backslash as \\."
    )
    db = forms.IntegerField(label="Database", required=False, min_value=0)
    urgent = forms.BooleanField(required=False, help_text="Go on, slowly, in quiet hours or on a server under strain.")


class MonitoringPages(TeamAdmin):
    def _monitoring_tab(self, request: HttpRequest, instance: Instance, name: str, **context: Any) -> HttpResponse:
        context = {"tab": name, "may_check": holds(user_of(request), Role.DBA, instance), **context}
        context["is_checking"] = audit.is_under_way(instance)
        return self.page(request, f"scans/monitoring/{name}.html", instance.name, instance=instance, **context)

    @route("<int:pk>/load/")
    def load(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        hours = request.GET["hours"] if request.GET.get("hours") in RANGES else DEFAULT_RANGE
        current = samples.current_nodes(instance)
        since = timezone.now() - timedelta(hours=int(hours))
        former = [node for node in instance.watched_nodes.filter(polled_at__gte=since) if node not in current]
        nodes = {node: node.samples.last() for node in [*current, *former]}
        sampled = {node: latest for node, latest in nodes.items() if latest}
        chosen = next((node for node in sampled if node.address == request.GET.get("node")), next(iter(sampled), None))
        problems = [node.load_problem for node in current if node.load_problem]
        return self._monitoring_tab(
            request,
            instance,
            "load",
            hours=hours,
            ranges=RANGES,
            nodes=nodes,
            former=former,
            chosen=chosen,
            problems=[*dict.fromkeys(problems), *samples.unseen(current)],
            figures=chosen and _load_figures(sampled, chosen, former, since),
        )

    @route("<int:pk>/slow-log/")
    def slow_log(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        return self._monitoring_tab(
            request,
            instance,
            "slow_log",
            gaps=slow_commands.gaps(instance),
            commands=slow_commands.by_command(instance),
            keys=slow_commands.by_key(instance),
            keys_callers=slow_commands.keys_callers(instance),
            own=slow_commands.by_command(instance, own=True),
        )

    # Not `audit`, which is how every admin page writes to the audit trail.
    @route("<int:pk>/audit/")
    def server_audit(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        return self._monitoring_tab(request, instance, "server_audit", checks=outcomes.standings(instance))

    @route("<int:pk>/audit/now/", Role.DBA, post_only=True)
    def audit_now(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        audit.request_audit(user_of(request), instance)
        tab = request.POST["tab"] if request.POST.get("tab") in ("load", "slow_log") else "server_audit"
        return redirect(f"admin:scans_instance_{tab}", instance.pk)

    @route("<int:pk>/audit/progress/")
    def audit_progress(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        return HttpResponse("Checking…") if audit.is_under_way(instance) else HttpResponse(status=204)

    @route("<int:pk>/inspect/", Role.DBA)
    def inspect(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        initial = {"key": request.GET.get("key", ""), "db": request.GET.get("db", instance.db or 0)}
        form = posted(InspectForm, request, initial=initial)
        if form.is_valid():
            db, key, urgent = (form.cleaned_data[name] for name in ("db", "key", "urgent"))
            try:
                return redirect(
                    inspections.request_inspection(user_of(request), instance, db, keynames.parse(key), urgent)
                )
            except Refusal as refusal:
                form.add_error(None, str(refusal))
        recent = instance.inspections.select_related("requested_by")[:20]
        return self._monitoring_tab(request, instance, "inspect", form=form, recent=recent)

    @route("<int:pk>/inspect/<int:number>/", Role.DBA)
    def inspection(self, request: HttpRequest, instance: Instance, number: int) -> HttpResponse:
        inspection = get_object_or_404(instance.inspections, pk=number)
        if request.method == "POST":
            inspections.cancel(user_of(request), inspection)
            return redirect(inspection)
        context = {"inspection": inspection, "report": inspections.report_of(inspection)}
        if "progress" in request.GET:
            progress = render_to_string("scans/monitoring/inspection_progress.html", context)
            return HttpResponse(progress) if inspection.is_unfinished else HttpResponse(status=204)
        finding = Finding.of_key(instance, inspection.db, bytes(inspection.key)).first()
        return self._monitoring_tab(request, instance, "inspection", tab="inspect", finding=finding, **context)


def _load_figures(
    latest: dict[WatchedNode, LoadSample], chosen: WatchedNode, former: list[WatchedNode], since: datetime
) -> dict[str, Any]:
    busiest = sorted(latest, key=lambda node: (node != chosen, -(latest[node].ops or 0)))[:MOST_LINES]
    history: dict[str, charts.Samples] = {
        node.address: list(node.samples.filter(at__gte=since)) for node in latest if node in busiest
    }
    own = history[chosen.address]
    now = {node.address: sample for node, sample in latest.items() if node not in former}
    return {
        "is_cut": len(latest) > MOST_LINES,
        "has_rates": any(
            sample.cpu is not None or sample.ops is not None for each in history.values() for sample in each
        ),
        "ops": charts.per_node(history, "ops"),
        "cpu": charts.per_node(history, "cpu", 0.01, "%"),
        "memory": charts.memory_over_time(own),
        "memory_by_node": len(now) > 1 and charts.memory_by_node(now),
        "traffic": charts.traffic(own),
        "removals": charts.removals(own),
    }
