"""The console's lists, filtered and ordered, for pages and API alike."""

from typing import Literal

from django.contrib.auth.models import User
from django.db.models import F, Q, QuerySet

from console.models import KeyForecast, Outlook, Pattern, PatternTrend
from console.search import query as search
from console.search.query import Query
from console.trends.keys import NO_FORECAST
from keywatch.access.permissions import visible
from scans.models import Finding

Show = Literal["", "scan_trouble", "filling", "growing"]
RankingOrder = Literal["risk", "memory", "full", "growth", "size", "name"]
PatternOrder = Literal["size", "growth", "keys", "name"]

_SHOWN = {"": Q(), "scan_trouble": Outlook.SCAN_TROUBLE, "filling": Outlook.FILLING, "growing": Q(growth__gt=0)}
_RANKING_ORDERS = {
    "risk": F("risk").desc(),
    "memory": F("memory_share").desc(nulls_last=True),
    "full": F("full_at").asc(nulls_last=True),
    "growth": F("growth").desc(nulls_last=True),
    "size": F("bytes").desc(nulls_last=True),
    "name": F("instance__name").asc(),
}
_PATTERN_ORDERS = {"size": "-bytes", "growth": "-growth", "keys": "-keys", "name": "pattern"}


def ranking(
    user: User,
    *,
    q: str = "",
    level: int | None = None,
    team: int | None = None,
    environment: int | None = None,
    show: Show = "",
    order: RankingOrder = "risk",
) -> QuerySet[Outlook]:
    """`level` is the least that is listed."""
    rows = Outlook.objects.filter(
        _SHOWN[show], **_given(level__gte=level, instance__team=team, instance__environment=environment)
    )
    if q:
        rows = rows.filter(Query.typed(q).in_field("instance__name"))
    # Sorting is quick while the rows are narrow, so what is shown of the instance is fetched afterwards.
    ordered = visible(user, rows).order_by(_RANKING_ORDERS[order], "-risk", "pk")
    return ordered.prefetch_related("instance__environment", "instance__team")


def patterns(
    user: User, *, q: Query | None = None, owner: str = "", team: int | None = None, order: PatternOrder = "size"
) -> QuerySet[Pattern]:
    rows = search.patterns(user, q) if q and q.text else visible(user, Pattern.objects.prefetch_related("team"))
    rows = rows.exclude(instances=0, name="", owner="").filter(**_given(team=team, owner__iexact=owner.strip() or None))
    return rows.order_by(_PATTERN_ORDERS[order], "pk")


def pattern_trends(
    user: User, *, instance: int | None = None, digest: str | None = None, order: PatternOrder = "size"
) -> QuerySet[PatternTrend]:
    """Those that have keys now."""
    rows = PatternTrend.objects.filter(keys__gt=0, **_given(instance=instance, digest=digest))
    first = F("growth").desc(nulls_last=True) if order == "growth" else _PATTERN_ORDERS[order]
    return visible(user, rows).prefetch_related("instance").order_by(first, "pk")


def growing_patterns(user: User, *, instance: int | None = None) -> QuerySet[PatternTrend]:
    rows = PatternTrend.objects.filter(growth__gt=0, **_given(instance=instance))
    return visible(user, rows).prefetch_related("instance").order_by("-growth")


def growing_keys(user: User, *, instance: int | None = None) -> QuerySet[KeyForecast]:
    rows = KeyForecast.objects.filter(growth__gt=0, rank=None, **_given(instance=instance))
    return visible(user, rows).prefetch_related("instance", "finding").order_by("-growth")


def nearing(user: User, *, instance: int | None = None, with_forecast: bool = False) -> QuerySet[KeyForecast]:
    rows = KeyForecast.objects.filter(rank__lt=NO_FORECAST if with_forecast else 3 * NO_FORECAST)
    rows = rows.filter(**_given(instance=instance))
    return visible(user, rows).prefetch_related("instance", "finding").order_by("rank", "pk")


def keys_of_pattern(user: User, instance: int, pattern: str) -> QuerySet[Finding]:
    states = [Finding.State.OPEN, Finding.State.NEAR]
    rows = Finding.objects.filter(instance=instance, kind__in=Finding.KEY_KINDS, pattern=pattern, state__in=states)
    return visible(user, rows).order_by("-bytes", "pk")


def _given(**conditions: object) -> dict[str, object]:
    return {name: value for name, value in conditions.items() if value is not None}
