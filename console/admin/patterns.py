"""Patterns across the fleet, and the way from one pattern down to its keys."""

from typing import Any, get_args

from django import forms
from django.contrib import admin, messages
from django.db.models import Sum
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from console import charts, listings, patterns
from console.admin.frame import ConsoleAdmin, Filters, choice_field, id_field, paged
from console.admin.lists import SearchField
from console.models import Pattern
from console.search.query import Query
from console.trends import stories
from console.trends.filing import digest_of
from keywatch import units
from keywatch.access.models import Role, Team
from keywatch.access.permissions import user_of, visible
from keywatch.pages import route
from scans.charts import Tile, pattern_url, treemap
from scans.models import Finding, FindingGroup, Instance

MOST_TILES = 60


class PatternFilters(Filters):
    q = SearchField(label="Pattern")
    owner = forms.CharField(max_length=100)
    team = id_field()
    order = choice_field(get_args(listings.PatternOrder))


class Place(Filters):
    pattern = forms.CharField(max_length=2000)
    instance = id_field()


class Description(forms.Form):
    name = forms.CharField(max_length=100, required=False)
    owner = forms.CharField(label="Owning team", max_length=100, required=False)


@admin.register(Pattern)
class PatternAdmin(ConsoleAdmin):
    menu = ("Watch", 24)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        user, filters = user_of(request), PatternFilters(request)
        asked = {**filters.given, "q": Query.typed(filters.given.get("q", ""))}
        return self.page(
            request,
            "console/patterns.html",
            "Patterns",
            filters=filters,
            page=paged(request, listings.patterns(user, **asked)),
            teams=visible(user, Team.objects.all()).values_list("pk", "name"),
            owners=[(owner, owner) for owner in patterns.known_owners(user)],
            orders=[("growth", "Fastest growing first"), ("keys", "Most keys first"), ("name", "By pattern")],
        )

    @route("keys/")
    def drill(self, request: HttpRequest) -> HttpResponse:
        user, place = user_of(request), Place(request)
        if place.errors or "pattern" not in place.given:
            raise Http404
        pattern = place.given["pattern"]
        described = self.get_queryset(request).filter(digest=digest_of(pattern)).select_related("team")
        if "instance" in place.given:
            instance = get_object_or_404(visible(user, Instance.objects.all()), pk=place.given["instance"])
            described, template = described.filter(team=instance.team_id), "console/pattern.html"
            context = _in_instance(request, instance, pattern)
        else:
            template, context = "console/pattern_fleet.html", _in_fleet(request, pattern)
        context |= {
            "pattern": pattern,
            "described": list(described),
            "editable": set(visible(user, described, Role.DBA).values_list("pk", flat=True)),
            "owners": patterns.known_owners(user),
        }
        return self.page(request, template, pattern, **context)

    @route("<int:pk>/describe/", Role.DBA, post_only=True)
    def describe(self, request: HttpRequest, pattern: Pattern) -> HttpResponse:
        form, place = Description(request.POST), Place(request)
        if form.is_valid():
            patterns.describe(user_of(request), pattern, **form.cleaned_data)
            messages.success(request, "The pattern's name and owner were saved.")
        for name, errors in form.errors.items():
            messages.error(request, f"{form[name].label}: {errors[0]}")
        return redirect(pattern_url(pattern.pattern, place.given.get("instance")))


def _in_instance(request: HttpRequest, instance: Instance, pattern: str) -> dict[str, Any]:
    trend = instance.pattern_trends.filter(digest=digest_of(pattern)).first()
    story, keys = (
        stories.of_pattern(instance, pattern),
        listings.keys_of_pattern(user_of(request), instance.pk, pattern),
    )
    largest = keys.filter(kind=Finding.Kind.BIG_KEY).only("label", "bytes", "type")[:MOST_TILES]
    tiles = [Tile(key.label, key.bytes, key.type, key.get_absolute_url()) for key in largest]
    if trend and tiles and trend.keys > len(tiles) and (rest := trend.bytes - sum(tile.bytes for tile in tiles)) > 0:
        tiles.append(
            Tile(units.count(trend.keys - len(tiles), "other key"), rest, "not drawn one by one", is_rest=True)
        )
    return {
        "instance": instance,
        "trend": trend,
        "story": story,
        "sizes": charts.trend(story),
        "amounts": charts.trend(story, "amount"),
        "treemap": treemap(tiles, 300) if tiles else None,
        "page": paged(request, keys.defer("key")),
        "groups": instance.finding_groups.filter(kind__in=Finding.Kind.values, pattern=pattern, open_count__gt=0),
        "fleet_url": pattern_url(pattern),
    }


def _in_fleet(request: HttpRequest, pattern: str) -> dict[str, Any]:
    trends = listings.pattern_trends(user_of(request), digest=digest_of(pattern))
    page, largest = paged(request, trends), list(trends[:MOST_TILES])
    totals = trends.aggregate(size=Sum("bytes", default=0), amount=Sum("keys", default=0), rate=Sum("growth"))
    groups = FindingGroup.objects.filter(
        instance__in=[trend.instance_id for trend in page], kind=Finding.Kind.BIG_KEY, pattern=pattern
    )
    big_keys = dict(groups.values_list("instance", "open_count"))
    tiles = [
        Tile(each.instance.name, each.bytes, units.count(each.keys, "key"), each.get_absolute_url()) for each in largest
    ]
    if others := page.paginator.count - len(tiles):
        rest = totals["size"] - sum(tile.bytes for tile in tiles)
        tiles.append(Tile(units.count(others, "other instance"), rest, "listed below", is_rest=True))
    return {
        "page": page,
        "rows": [(trend, big_keys.get(trend.instance_id, 0)) for trend in page],
        "totals": totals,
        "treemap": treemap(tiles) if tiles else None,
        "sizes": charts.pattern_in_instances(largest),
    }
