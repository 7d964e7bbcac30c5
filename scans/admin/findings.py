from base64 import b64decode
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from keywatch import keynames
from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import TeamAdmin, route
from keywatch.refusals import Refusal
from scans import advising, export, listing, triage
from scans.admin import lists
from scans.analysis import calculator
from scans.analysis.advice import words
from scans.analysis.advice.facts import Facts
from scans.analysis.cost import COSTS
from scans.analysis.tally import TTL_LABELS
from scans.calculating import CalculatorForm
from scans.charts import pattern_url
from scans.models import Finding, Triage
from scans.selection import FindingFilters
from scans.watching.pages import hot_finding_page

LONGEST_NAME_SHOWN = 4096
_MENUS: dict[str, list[Any]] = {
    "state": [("open", "Open"), ("resolved", "Resolved"), ("all", "Open or resolved"), ("near", "Nearing a threshold")],
    "triage": [("", "Any triage"), ("attention", "Needs attention"), *Triage.choices],
    "min_severity": lists.LEVELS,
    "kind": lists.KINDS,
    "type": [("", "Any type"), *zip(COSTS, COSTS, strict=True)],
    "ttl": [("", "Any TTL"), *enumerate(TTL_LABELS)],
}


@admin.register(Finding)
class FindingAdmin(TeamAdmin):
    menu = ("Watch", 20)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Apps that build on findings add their bulk actions here.
        self.extra_actions: list[Callable[..., Any]] = []

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).select_related("instance__environment", "assignee")

    def change_view(self, request: HttpRequest, object_id: str, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect("../")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        try:
            filters = lists.filters_of(request, FindingFilters)
            matches = listing.Findings(user_of(request), filters)
            if request.method == "POST":
                chosen = lists.selected(request, matches.rows, self.get_queryset(request))
                return self._act(request, chosen) or redirect(request.get_full_path())
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.get_full_path() if request.method == "POST" else request.path)
        return self.page(
            request,
            "scans/finding_list.html",
            "Findings",
            searched_names=matches.are_few,
            extra_actions=[(each.__name__, vars(each)["short_description"]) for each in self.extra_actions],
            **lists.paged(request, matches.page),
            **lists.filter_bar(request, filters, _MENUS),
            **lists.triage_form(request),
        )

    @route("export.csv")
    def as_csv(self, request: HttpRequest) -> StreamingHttpResponse:
        return export.findings_csv(_matching(request))

    @route("export.json")
    def as_json(self, request: HttpRequest) -> StreamingHttpResponse:
        return export.findings_json(_matching(request))

    @route("<int:pk>/")
    def explain(self, request: HttpRequest, finding: Finding) -> HttpResponse:
        facts = advising.facts(finding) if finding.kind in Finding.KEY_KINDS else None
        shared = {
            "explanation": advising.explanation(finding, facts),
            "group": finding.group,
            "timeline": lists.timeline(finding, finding.group),
            **lists.triage_form(request, finding.instance_id),
        }
        if finding.kind == Finding.Kind.HOT_KEY:
            return hot_finding_page(self, request, finding, **shared)
        is_server = finding.kind == Finding.Kind.SERVER
        return self.page(
            request,
            "scans/finding.html",
            finding.label,
            finding=finding,
            name=finding.label if is_server else keynames.show(bytes(finding.key), LONGEST_NAME_SHOWN),
            length=words.length_in_words(finding.type, finding.length),
            ttl=words.ttl_in_words(finding.ttl_ms),
            pattern_url=pattern_url(finding.pattern, finding.instance_id),
            related_keys=_related(finding),
            **(_calculated(request, facts) if facts else {}),
            **shared,
        )

    @route("<int:pk>/calculator/")
    def calculate(self, request: HttpRequest, finding: Finding) -> HttpResponse:
        return render(request, "scans/finding_figures.html", _calculated(request, advising.facts(finding)))

    @route("<int:pk>/triage/", Role.DBA, post_only=True)
    def decide(self, request: HttpRequest, finding: Finding) -> HttpResponse:
        lists.decide(request, triage.decide, Finding.objects.filter(pk=finding.pk))
        return redirect(finding)

    @route("<int:pk>/comment/", Role.DBA, post_only=True)
    def comment(self, request: HttpRequest, finding: Finding) -> HttpResponse:
        triage.comment(user_of(request), finding, request.POST.get("text", ""))
        return redirect(f"{finding.get_absolute_url()}#activity")

    def _act(self, request: HttpRequest, chosen: QuerySet[Finding]) -> Any:
        name = request.POST.get("action")
        if name == "download":
            return export.findings_csv(chosen)
        if extra := next((each for each in self.extra_actions if each.__name__ == name), None):
            return extra(self, request, chosen)
        lists.decide(request, triage.decide, chosen)
        return None


def _matching(request: HttpRequest) -> QuerySet[Finding]:
    return listing.Findings(user_of(request), lists.filters_of(request, FindingFilters)).rows()


def _calculated(request: HttpRequest, facts: Facts) -> dict[str, Any]:
    form = CalculatorForm(request.GET.dict(), advising.shape(facts))
    estimate = calculator.estimate(form.shape()) if form.is_valid() else None
    columns = estimate and [estimate.whole, *[estimate.sharded] * (estimate.sharded.keys > 1)]
    is_measured = bool(facts.whole_reads_per_second)
    return {"calculator": form, "estimate": estimate, "columns": columns, "reads_are_measured": is_measured}


def _related(finding: Finding) -> list[dict[str, Any]]:
    keys = [{**key, "name": b64decode(key["key_base64"])} for key in finding.details.get("keys", [])]
    big = finding.instance.findings.filter(kind=Finding.Kind.BIG_KEY, db__in={key["db"] for key in keys})
    own = big.filter(key_digest__in=[keynames.digest(key["name"]) for key in keys]).order_by()
    found = {(each.db, bytes(each.key)): each for each in own}
    return [{**key, "finding": found.get((key["db"], key["name"]))} for key in keys]
