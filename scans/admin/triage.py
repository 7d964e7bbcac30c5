from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import TeamAdmin, route
from keywatch.refusals import Refusal
from scans import advising, listing, triage
from scans.admin import lists
from scans.charts import pattern_url
from scans.models import FindingGroup
from scans.selection import FindingFilters, GroupFilters

WORST_SHOWN = 10
_STANDINGS = [
    ("attention", "Needs attention"),
    ("undecided", "New or back again"),
    ("acknowledged", "Acknowledged"),
    ("snoozed", "Snoozed"),
    ("accepted", "Accepted"),
    ("all", "Everything"),
]


@admin.register(FindingGroup)
class TriageAdmin(TeamAdmin):
    menu = ("Watch", 15)

    def change_view(self, request: HttpRequest, object_id: str, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect("../")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        try:
            filters = lists.filters_of(request, GroupFilters)
            rows = listing.groups(user_of(request), filters)
            if request.method == "POST":
                chosen = lists.selected(request, lambda: rows, self.get_queryset(request))
                lists.decide(request, triage.decide_for_patterns, chosen)
                return redirect(request.get_full_path())
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.get_full_path() if request.method == "POST" else request.path)
        return self.page(
            request,
            "scans/triage/list.html",
            "Triage",
            shows_attention=filters.triage in ("attention", "undecided", "new", "back_again", "acknowledged"),
            **lists.paged(request, partial(listing.group_page, rows)),
            **lists.filter_bar(
                request, filters, {"triage": _STANDINGS, "min_severity": lists.LEVELS, "kind": lists.KINDS}
            ),
            **lists.triage_form(request),
        )

    @route("<int:pk>/")
    def detail(self, request: HttpRequest, group: FindingGroup) -> HttpResponse:
        own = listing.Findings(user_of(request), FindingFilters(group=group.pk))
        worst = own.page(0, WORST_SHOWN).result_list
        return self.page(
            request,
            "scans/triage/group.html",
            str(group),
            group=group,
            findings=worst,
            findings_url=group.instance.findings_url(kind=group.kind, pattern=group.pattern),
            pattern_url=group.pattern and pattern_url(group.pattern, group.instance_id),
            explanation=advising.explanation(worst[0]) if worst and group.pattern else None,
            timeline=lists.timeline(group),
            **lists.triage_form(request, group.instance_id),
        )

    @route("<int:pk>/triage/", Role.DBA, post_only=True)
    def decide(self, request: HttpRequest, group: FindingGroup) -> HttpResponse:
        lists.decide(request, triage.decide_for_patterns, FindingGroup.objects.filter(pk=group.pk))
        return redirect(group)

    @route("<int:pk>/comment/", Role.DBA, post_only=True)
    def comment(self, request: HttpRequest, group: FindingGroup) -> HttpResponse:
        triage.comment(user_of(request), group, request.POST.get("text", ""))
        return redirect(f"{group.get_absolute_url()}#activity")
