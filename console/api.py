from typing import Any

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema
from ninja.pagination import LimitOffsetPagination, paginate

from console import compare, listings, patterns, schemas
from console.models import Outlook, Pattern
from console.schemas import Id, Text
from console.search import query as search
from console.today import Today
from console.trends import stories
from console.trends.filing import digest_of
from keywatch.access.permissions import user_of
from keywatch.api import find
from keywatch.refusals import Conflict, Refusal
from scans.models import Finding, Instance, Scan

MOST_OTHER_MATCHES = 50

router = Router(tags=["console"])
router.add_router("", "console.alerts.api.router")


class Paging(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(100, ge=1, le=1000)
        offset: int = Field(0, ge=0, le=2**31)


class Span(Schema):
    days: int | None = Field(None, ge=1, le=36_500, description="Only so many of the last days.")


@router.get("/overview", response=schemas.OverviewOut)
def get_overview(request: HttpRequest) -> Today:
    """What the home page shows."""
    return Today(user_of(request))


@router.get("/ranking", response=list[schemas.OutlookOut])
@paginate(Paging)
def list_ranking(
    request: HttpRequest,
    q: Text = "",
    level: schemas.Level = "calm",
    team: Id | None = None,
    environment: Id | None = None,
    show: listings.Show = "",
    order: listings.RankingOrder = "risk",
) -> Any:
    """`q` is part of a name, and `level` is the least that is listed."""
    least = Outlook.Level[level.upper()]
    return listings.ranking(
        user_of(request), q=q, level=least, team=team, environment=environment, show=show, order=order
    )


@router.get("/instances/{int:pk}/outlook", response=schemas.OutlookOut)
def get_outlook(request: HttpRequest, pk: int) -> Outlook:
    return find(request, Outlook.objects.all(), pk)


@router.get("/instances/{int:pk}/trend", response=schemas.TrendOut)
def get_instance_trend(request: HttpRequest, pk: int, span: Query[Span], pattern: Text = "") -> stories.Story:
    """Of the instance, or of one of its patterns."""
    instance = find(request, Instance.objects.all(), pk)
    return (stories.of_pattern(instance, pattern) if pattern else stories.of_instance(instance)).last(span.days)


@router.get("/instances/{int:pk}/memory-trend", response=list[schemas.NodeTrendOut])
@paginate(Paging)
def list_memory_trends(request: HttpRequest, pk: int, span: Query[Span]) -> Any:
    """Each primary's daily peak. The first to reach its maxmemory comes first."""
    instance = find(request, Instance.objects.all(), pk)
    return [node.last(span.days) for node in stories.of_memory(instance, stories.of_instance(instance))]


@router.get("/findings/{int:pk}/trend", response=schemas.TrendOut)
def get_finding_trend(request: HttpRequest, pk: int, span: Query[Span]) -> stories.Story:
    story = stories.of_finding(find(request, Finding.objects.all(), pk))
    if story is None:
        raise Refusal("Only keys that are big or near a threshold, and crowded patterns, have a trend of their size.")
    return story.last(span.days)


@router.get("/nearing", response=list[schemas.NearKeyOut])
@paginate(Paging)
def list_near_keys(request: HttpRequest, instance: Id | None = None, with_forecast: bool = False) -> Any:
    """Keys near a threshold: the soonest to cross first, and then the closest."""
    return listings.nearing(user_of(request), instance=instance, with_forecast=with_forecast)


@router.get("/growing-keys", response=list[schemas.KeyGrowthOut])
@paginate(Paging)
def list_growing_keys(request: HttpRequest, instance: Id | None = None) -> Any:
    """Each instance's 20 fastest growing big keys, the fastest first."""
    return listings.growing_keys(user_of(request), instance=instance)


@router.get("/comparison", response=schemas.ComparisonOut)
def compare_scans(
    request: HttpRequest, after: Id, before: Id | None = None, limit: int = Query(compare.SHOWN, ge=1, le=1000)
) -> compare.Comparison:
    """Two scans, of one instance or of two. Without `before`, the last whole scan before `after`."""
    later = find(request, Scan.objects.all(), after)
    earlier = find(request, Scan.objects.all(), before) if before else compare.previous(later)
    if earlier is None:
        raise Conflict(f"{later.instance} has no scan before scan {later.pk}.")
    return compare.Comparison(earlier, later, limit)


@router.get("/patterns", response=list[schemas.PatternOut])
@paginate(Paging)
def list_patterns(
    request: HttpRequest, q: Text = "", owner: Text = "", team: Id | None = None, order: listings.PatternOrder = "size"
) -> Any:
    """Each team's patterns, added up over its instances."""
    query = search.Query.typed(q, skips_masked=True)
    return listings.patterns(user_of(request), q=query, owner=owner, team=team, order=order)


@router.get("/patterns/{int:pk}", response=schemas.PatternOut)
def get_pattern(request: HttpRequest, pk: int) -> Pattern:
    return find(request, Pattern.objects.all(), pk)


@router.patch("/patterns/{int:pk}", response=schemas.PatternOut)
def describe_pattern(request: HttpRequest, pk: int, given: schemas.PatternChanges) -> Pattern:
    pattern = find(request, Pattern.objects.all(), pk)
    changes = {"name": pattern.name, "owner": pattern.owner} | given.dict(exclude_unset=True)
    return patterns.describe(user_of(request), pattern, **changes)


@router.get("/instance-patterns", response=list[schemas.PatternTrendOut])
@paginate(Paging)
def list_instance_patterns(
    request: HttpRequest, instance: Id | None = None, pattern: Text = "", order: listings.PatternOrder = "size"
) -> Any:
    """An instance's patterns, or the instances that have a pattern."""
    digest = digest_of(pattern) if pattern else None
    return listings.pattern_trends(user_of(request), instance=instance, digest=digest, order=order)


@router.get("/instances/{int:pk}/pattern-keys", response=list[schemas.FoundKeyOut])
@paginate(Paging)
def list_pattern_keys(request: HttpRequest, pk: int, pattern: Text) -> Any:
    """A pattern's keys that are big, hot or near a threshold, the largest first."""
    instance = find(request, Instance.objects.all(), pk)
    return listings.keys_of_pattern(user_of(request), instance.pk, pattern).prefetch_related("instance")


@router.get("/search", response=schemas.SearchOut)
def search_fleet(request: HttpRequest, q: Text, paging: Query[Paging.Input], instance: Id | None = None) -> Any:
    """`q` is part of a name, or a whole name with `*` for anything. `items` are keys. Masked instances are skipped."""
    user, query = user_of(request), search.Query.typed(q, skips_masked=True)
    if not query.text:
        raise Refusal("Give part of a name to search for.")
    keys = search.keys(user, query, instance)
    return {
        "items": search.findings(keys.ids[paging.offset : paging.offset + paging.limit]),
        "count": len(keys.ids),
        "cut": keys.is_cut,
        "patterns": search.patterns(user, query)[:MOST_OTHER_MATCHES],
        "instances": search.instances(user, query)[:MOST_OTHER_MATCHES],
    }
