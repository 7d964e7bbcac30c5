"""The fleet by risk, the keys that near a threshold, and search."""

from typing import Any, get_args

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from console import listings
from console.admin.frame import ConsoleAdmin, Filters, choice_field, id_field, instance_choices, paged
from console.models import KeyForecast, Outlook, SearchIndex
from console.search import query as search
from keywatch.access.models import Team
from keywatch.access.permissions import user_of, visible
from keywatch.fields import parsed
from scans.models import Environment

MOST_OTHER_MATCHES = 8


class SearchField(forms.CharField):
    def validate(self, value: str) -> None:
        parsed(search.Query.typed, value)


class RankingFilters(Filters):
    q = SearchField(label="Name")
    level = forms.IntegerField(min_value=0, max_value=Outlook.Level.CRITICAL)
    team, environment = id_field(), id_field()
    show, order = choice_field(get_args(listings.Show)), choice_field(get_args(listings.RankingOrder))


class NearingFilters(Filters):
    instance = id_field()
    with_forecast = forms.BooleanField()


class SearchFilters(Filters):
    q = SearchField(label="Search")
    instance = id_field()


@admin.register(Outlook)
class RankingAdmin(ConsoleAdmin):
    menu = ("Watch", 5)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        user, filters = user_of(request), RankingFilters(request)
        return self.page(
            request,
            "console/ranking.html",
            "Risk ranking",
            filters=filters,
            page=paged(request, listings.ranking(user, **filters.given)),
            levels=[(level.value, f"{level.label} or worse") for level in list(Outlook.Level)[:0:-1]],
            teams=visible(user, Team.objects.all()).values_list("pk", "name"),
            environments=Environment.objects.values_list("pk", "name"),
            shows=[("scan_trouble", "Scan failed or overdue"), ("filling", "Filling up"), ("growing", "Growing")],
            orders=[
                ("memory", "Fullest first"),
                ("full", "Soonest full first"),
                ("growth", "Fastest growing first"),
                ("size", "Largest first"),
                ("name", "By name"),
            ],
        )


@admin.register(KeyForecast)
class NearingAdmin(ConsoleAdmin):
    menu = ("Watch", 26)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        filters = NearingFilters(request)
        return self.page(
            request,
            "console/nearing.html",
            "Keys near a threshold",
            filters=filters,
            page=paged(request, listings.nearing(user_of(request), **filters.given)),
            instances=instance_choices(request),
        )


@admin.register(SearchIndex)
class SearchAdmin(ConsoleAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        user, filters, found = user_of(request), SearchFilters(request), dict[str, Any]()
        if text := filters.given.get("q"):
            query = search.Query.typed(text)
            keys = search.keys(user, query, filters.given.get("instance"))
            page = paged(request, keys.ids)
            found = {
                "page": page,
                "keys": search.findings(page.object_list),
                "most_patterns": MOST_OTHER_MATCHES,
                "is_cut": keys.is_cut,
                "patterns": search.patterns(user, query)[:MOST_OTHER_MATCHES],
                "named": search.instances(user, query)[:MOST_OTHER_MATCHES],
            }
        context = {"filters": filters, "query": text, "instances": instance_choices(request), **found}
        return self.page(request, "console/search.html", "Search", **context)
