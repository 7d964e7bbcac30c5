"""What the lists of findings and of patterns share: filters from the query, paging, and the triage form."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import pydantic
from django import forms
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html_join

from keywatch import units
from keywatch.access.models import Role
from keywatch.access.permissions import user_of, visible
from keywatch.audit.trail import history
from keywatch.refusals import Refusal
from scans import triage
from scans.analysis.cost import Severity
from scans.listing import Page
from scans.models import Finding, FindingGroup, Instance
from scans.selection import FindingFilters, GroupFilters

PER_PAGE = 50
USUAL_SNOOZE = timedelta(days=7)
MOST_IN_TIMELINE = 100
Filters = TypeVar("Filters", FindingFilters, GroupFilters)
# Django's names for filters, which links and bookmarks use too.
_LOOKUPS = {
    "instance__id__exact": "instance",
    "kind__exact": "kind",
    "severity__exact": "severity",
    "severity__gte": "min_severity",
    "bytes__gte": "min_bytes",
    "bytes__lt": "under_bytes",
    "show": "triage",
}
KINDS = [("", "Any kind"), *Finding.Kind.choices]
LEVELS = [
    ("", "Any severity"),
    *((level.name.lower(), f"{level.name.title()} or worse") for level in list(Severity)[1:]),
]
SORTS = [("worst", "Worst first"), ("size", "Largest first"), ("newest", "Newest first")]


def filters_of(request: HttpRequest, schema: type[Filters]) -> Filters:
    given: dict[str, Any] = {_LOOKUPS.get(name, name): value for name, value in request.GET.items() if value}
    if (days := given.get("since", "")).isdecimal() and len(days) < 4:
        given["since"] = timezone.now() - timedelta(days=int(days))
    try:
        return schema(**given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise Refusal(f"The filter “{first['loc'][0]}” cannot be used. {cause}.") from None


def paged(request: HttpRequest, fetch: Callable[[int, int], Page]) -> dict[str, Any]:
    typed = request.GET.get("page", "")
    number = max(int(typed), 1) if typed.isdecimal() and len(typed) < 8 else 1
    page = fetch((number - 1) * PER_PAGE, PER_PAGE)
    return {
        "cl": page,
        "first_row": (number - 1) * PER_PAGE + 1,
        "last_row": (number - 1) * PER_PAGE + len(page.result_list),
        "previous_page": number - 1,
        "next_page": number + 1 if page.total > number * PER_PAGE else None,
    }


def filter_bar(
    request: HttpRequest, filters: FindingFilters | GroupFilters, menus: dict[str, list[Any]]
) -> dict[str, Any]:
    """A menu for each of `menus`. The other filters in force are shown as chips."""
    instances = visible(user_of(request), Instance.objects.all())
    shared: dict[str, list[Any]] = {
        "assignee": [("", "Anyone's"), ("me", "Assigned to me"), ("nobody", "Unassigned")],
        "instance": [("", "Any instance"), *instances.values_list("pk", "name")],
    }
    chosen, bar = filters.dict(exclude_none=True), []
    for name, choices in {**menus, **shared, "sort": SORTS}.items():
        is_offered = chosen.get(name, "") in dict(choices)
        bar.append({"name": name, "options": _options(choices, chosen.pop(name, "") if is_offered else "")})
    chips = []
    for name, value in request.GET.items():
        if (field := _LOOKUPS.get(name, name)) in chosen and field != "q":
            rest = request.GET.copy()
            del rest[name]
            chips.append({"name": name, "value": value, "label": _chip(field, chosen[field]), "rest": rest.urlencode()})
    return {"menus": bar, "chips": chips, "filters": filters, "is_filtered": bool(filters.dict(exclude_defaults=True))}


def triage_form(request: HttpRequest, instance_id: int | None = None) -> dict[str, Any]:
    scope = Instance.objects.filter(**({} if instance_id is None else {"pk": instance_id}))
    instances = visible(user_of(request), scope, Role.DBA)
    return {
        "may_triage": instances.exists(),
        "assignable": triage.assignable(instances).values_list("username", flat=True),
        "snooze_date": timezone.localdate() + USUAL_SNOOZE,
    }


def selected(request: HttpRequest, everything: Callable[[], QuerySet[Any]], seen: QuerySet[Any]) -> QuerySet[Any]:
    """The ticked rows, or all that match the filters."""
    if request.POST.get("select_across") == "1":
        return everything()
    if not (ids := [pk for pk in request.POST.getlist("_selected_action") if pk.isdecimal() and len(pk) < 19]):
        raise Refusal("Tick at least one row first.")
    return seen.filter(pk__in=ids)


def decide(request: HttpRequest, apply: Callable[..., int], rows: QuerySet[Any]) -> None:
    posted = request.POST
    try:
        until = forms.DateTimeField(required=False).clean(posted.get("until"))
    except forms.ValidationError:
        raise Refusal("Write the date like 2030-01-31.") from None
    decision = triage.Decision(posted.get("action", ""), posted.get("reason", ""), until, posted.get("assignee", ""))
    messages.success(request, f"Changed {units.count(apply(user_of(request), rows, decision), 'finding')}.")


def timeline(*subjects: Finding | FindingGroup | None) -> list[dict[str, Any]]:
    """Decisions and comments, oldest first."""
    entries: list[dict[str, Any]] = []
    for subject in filter(None, subjects):
        events = history(subject).exclude(action="finding.commented").reverse()[:MOST_IN_TIMELINE]
        entries += [{"at": event.at, "who": event.actor_name, "text": event.summary} for event in events]
        entries += [
            {"at": each.at, "who": each.author_name, "text": each.text, "is_comment": True, "on_group": each.group_id}
            for each in subject.comments.reverse()[:MOST_IN_TIMELINE]
        ]
    return sorted(entries, key=lambda entry: entry["at"])[-MOST_IN_TIMELINE:]


def _options(choices: list[Any], chosen: Any) -> str:
    """A template's loop is slow over a thousand instances."""
    rows = ((value, " selected" * (value == chosen), label) for value, label in choices)
    return format_html_join("", '<option value="{}"{}>{}</option>', rows)


def _chip(name: str, value: Any) -> str:
    if name.endswith("bytes"):
        return f"{'From' if name == 'min_bytes' else 'Under'} {units.size(value)}"
    if name == "since":
        return f"Since {timezone.localtime(value):%Y-%m-%d %H:%M}"
    return f"{name.replace('_', ' ').capitalize()}: {value}"
