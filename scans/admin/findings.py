from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

from keywatch import keynames
from keywatch.pages import SeenValuesFilter, TeamAdmin, route
from keywatch.servers.measure import NO_TTL, KeyState
from keywatch.templatetags.keywatch import ago, pill, size
from scans import charts, export
from scans.analysis import advice
from scans.analysis.tally import TTL_LABELS, TTL_LIMITS_MS
from scans.models import Finding
from scans.watching.pages import hot_finding_page

LONGEST_NAME_SHOWN = 4096


class StateFilter(admin.SimpleListFilter):
    """Open findings, unless asked otherwise."""

    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("resolved", "Resolved"), ("all", "All")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        default, *others = super().choices(changelist)
        return iter([{**default, "display": "Open"}, *others])

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        return queryset if self.value() == "all" else queryset.filter(state=self.value() or Finding.State.OPEN)


class TtlFilter(admin.SimpleListFilter):
    title, parameter_name = "TTL", "ttl"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(str(place), label) for place, label in enumerate(TTL_LABELS)]

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        edges = (NO_TTL, *TTL_LIMITS_MS, 2**63 - 1)
        for place in range(len(TTL_LABELS)):
            if self.value() == str(place):
                return queryset.filter(ttl_ms__gte=edges[place], ttl_ms__lt=edges[place + 1])
        return queryset


@admin.register(Finding)
class FindingAdmin(TeamAdmin):
    menu = ("Watch", 20)
    list_display = ["name", "level", "instance", "what", "memory", "elements", "ttl", "seen"]
    list_filter = [StateFilter, "severity", "kind", "type", TtlFilter, ("instance", SeenValuesFilter)]
    list_select_related = ["instance"]
    search_fields = ["label", "pattern"]
    search_help_text = "Part of a key's name, or a pattern like user:*:profile"
    when_empty = "No open findings. They appear here when a scan finds a key over a threshold."

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Apps that build on findings add their bulk actions here.
        self.extra_actions: list[Callable[..., Any]] = []

    @property
    def actions(self) -> list[Any]:  # type: ignore[override]
        return [*self.extra_actions, "download"]

    def change_view(self, request: HttpRequest, object_id: str, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect("../")

    @admin.display(ordering="label")
    def name(self, finding: Finding) -> str:
        style = "" if finding.kind == Finding.Kind.SERVER else "key"
        database = f" db {finding.db}" if finding.db else ""
        return format_html('<span class="{}">{}</span><span class="quiet">{}</span>', style, finding.label, database)

    @admin.display(ordering="severity", description="Severity")
    def level(self, finding: Finding) -> str:
        return pill(*finding.badge)

    @admin.display(ordering="type")
    def what(self, finding: Finding) -> str:
        return finding.what

    @admin.display(ordering="bytes", description="Size")
    def memory(self, finding: Finding) -> str | None:
        return (
            format_html('<span class="number">{}{}</span>', "~" * finding.estimated, size(finding.bytes))
            if finding.bytes
            else None
        )

    @admin.display(ordering="length", description="Length")
    def elements(self, finding: Finding) -> str | None:
        return None if finding.length is None else f"{finding.length:,}"

    @admin.display(ordering="ttl_ms", description="TTL")
    def ttl(self, finding: Finding) -> str | None:
        return advice.ttl_in_words(finding.ttl_ms) if finding.kind == Finding.Kind.BIG_KEY else None

    @admin.display(ordering="last_seen_at", description="Last seen")
    def seen(self, finding: Finding) -> str:
        return ago(finding.last_seen_at)

    @admin.action(description="Download as CSV")
    def download(self, request: HttpRequest, findings: QuerySet) -> StreamingHttpResponse:
        return export.findings_csv(findings)

    @route("<int:pk>/")
    def explain(self, request: HttpRequest, finding: Finding) -> HttpResponse:
        if finding.kind == Finding.Kind.HOT_KEY:
            return hot_finding_page(self, request, finding)
        history = list(finding.observations.order_by("-at")[:400])[::-1]
        is_server = finding.kind == Finding.Kind.SERVER
        return self.page(
            request,
            "scans/finding.html",
            finding.label,
            finding=finding,
            name=finding.label if is_server else keynames.show(bytes(finding.key), LONGEST_NAME_SHOWN),
            explanation=_explain(finding),
            length=advice.length_in_words(finding.type, finding.length),
            ttl=advice.ttl_in_words(finding.ttl_ms),
            pattern_url=finding.instance.findings_url(pattern=finding.pattern),
            related_keys=[_related(finding, key) for key in finding.details.get("keys", [])],
            history=history,
            chart=charts.of_history(history) if len(history) > 1 else None,
        )


def _explain(finding: Finding) -> advice.Explanation:
    if finding.kind == Finding.Kind.SERVER:
        return advice.Explanation([finding.details["explanation"]], [finding.details["advice"]])
    if finding.kind == Finding.Kind.PATTERN:
        return advice.explain_pattern(finding.length or 0, finding.bytes, finding.details["no_ttl_share"])
    facts = finding.type, finding.bytes, finding.length, finding.encoding, finding.ttl_ms, finding.estimated
    return advice.explain_key(KeyState(*facts))


def _related(finding: Finding, key: dict[str, Any]) -> dict[str, Any]:
    name = b64decode(key["key_base64"])
    return {**key, "name": name, "finding": Finding.of_key(finding.instance, key["db"], name).first()}
