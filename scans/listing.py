"""Lists of findings and of their groups, which stay fast with a million findings.

The groups tell how many findings lie within the instances, kinds and patterns that were asked for. A few are fetched
and sorted. For many, the database walks the index of the sort order, which holds every column that can be filtered
on, so the worst case is one pass over an index and none over the table. Neither SQLite nor PostgreSQL makes that
choice well by itself, so the other way is hidden from it behind an expression, or ruled out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery, Sum, TextField
from django.db.models.functions import Lower

from keywatch import keynames
from keywatch.access.permissions import visible
from keywatch.servers.measure import NO_TTL
from scans.analysis.cost import Severity
from scans.analysis.tally import TTL_LIMITS_MS
from scans.models import Finding, FindingGroup, Instance, Triage
from scans.models.finding import ACTIVE, UNDECIDED
from scans.selection import FindingFilters, GroupFilters

FEW = 25_000
# Matches are counted this far past the page's start, unless they are few or the groups know their number.
MOST_COUNTED, MOST_COUNTED_ON_A_PAGE = 2000, 1000
_ORDERS = {"worst": ["-severity", "-bytes", "id"], "size": ["-bytes", "id"], "newest": ["-raised_at", "id"]}
_TRIAGES: dict[str, tuple[Triage, ...]] = {"attention": ACTIVE, "undecided": UNDECIDED, **{t: (t,) for t in Triage}}
_TTL_EDGES = (NO_TTL, *TTL_LIMITS_MS, 2**63 - 1)
_KNOWN_TO_GROUPS = {"instance", "team", "environment", "kind", "pattern", "group", "state", "triage", "sort"}


class Page(NamedTuple):
    result_list: list[Any]
    total: int
    # Otherwise there are more.
    is_exact: bool = True


class Findings:
    def __init__(self, user: User, filters: FindingFilters, *, masking: bool = False) -> None:
        self._user, self._filters = user, filters
        self._text = (filters.q or "").strip()
        self._states = ["open", "resolved"] if filters.state == "all" else [filters.state]
        self._instances = _instances(user, filters, masking)
        self._scope = filters.dict(include={"kind", "pattern"}, exclude_none=True)
        if filters.group is not None:
            group = FindingGroup.objects.filter(pk=filters.group, **self._scope)
            self._scope = dict(group.values("kind", "pattern").first() or {})
            others = Instance.objects.all() if self._instances is None else self._instances
            self._instances = others.filter(pk__in=group.values("instance"))
        self._groups = _within(FindingGroup.objects.filter(**self._scope), self._instances)

    @property
    def are_few(self) -> bool:
        """Only then does a search look inside each name."""
        return self._few is not None

    @cached_property
    def _few(self) -> Q | None:
        """A condition that an index serves and that few findings meet, if the filters have one."""
        filters, instances = self._filters, Instance.objects.all() if self._instances is None else self._instances
        own = Q(instance__in=instances.values("pk"))
        in_groups = own & Q(kind__in=[filters.kind] if filters.kind else Finding.Kind.values)
        if filters.state == "near":
            return None if filters.instance is None else in_groups
        if self._sums["open_count"] + self._sums["resolved_count"] <= FEW:
            return in_groups
        indexed = [own & Q(raised_at__gte=filters.since)] * bool(filters.since)
        if filters.assignee and filters.assignee != "nobody":
            indexed.append(own & _assigned(self._user, filters.assignee))
        rows = Finding.objects.order_by()
        return next((each for each in indexed if rows.filter(each)[: FEW + 1].count() <= FEW), None)

    def rows(self) -> QuerySet[Finding]:
        rows, order = Finding.objects.filter(self._conditions(), **self._scope), _ORDERS[self._filters.sort]
        if self._named:
            return self._sorted(rows.filter(pk__in=self._named), order)
        if self._few:
            if self._text:
                rows = rows.filter(Q(label__icontains=self._text) | Q(pattern__icontains=self._text))
            return self._sorted(rows.filter(self._few), order)
        # An OR with what is never true keeps a subquery a filter on the walk, where it would otherwise be a join.
        rows, never = rows.alias(owner=F("instance") + 0), Q(owner=0)
        if self._text:
            patterns = self._groups.filter(pattern__icontains=self._text).values("pattern")
            rows = rows.filter(Q(pattern__in=patterns) | never) if patterns.exists() else rows.none()
        if self._instances is not None:
            rows = rows.filter(Q(owner__in=self._instances.values("pk")) | never)
        return rows.filter(state__in=self._states).order_by("state", *order)

    def page(self, offset: int, limit: int) -> Page:
        page = self.ids(offset, limit, MOST_COUNTED_ON_A_PAGE)
        return page._replace(result_list=_fetched(Finding.objects.all(), page.result_list))

    def ids(self, offset: int, limit: int, most_counted: int | None = None) -> Page:
        with _by_index(may_sort=self.are_few or bool(self._named)):
            return self._ids(offset, limit, max(limit, most_counted or (FEW if self.are_few else MOST_COUNTED)))

    def _ids(self, offset: int, limit: int, most: int) -> Page:
        matches = self.rows().values_list("pk", flat=True)
        if (known := self._known_count() or 0) > most:
            return Page(list(matches[offset : offset + limit]) if offset < known else [], known)
        ids = list(matches[offset : offset + most + 1])
        if len(ids) > most:
            return Page(ids[:limit], offset + most, is_exact=False)
        return Page(ids[:limit], offset + len(ids) if ids or not offset else matches.count())

    def _sorted(self, rows: QuerySet[Finding], order: list[str]) -> QuerySet[Finding]:
        hidden = rows.alias(phase=Lower("state", output_field=TextField()))
        return hidden.filter(phase__in=self._states).order_by("phase", *order)

    @cached_property
    def _named(self) -> list[int]:
        """Among many findings, those whose whole name was searched for."""
        if not self._text or self.are_few:
            return []
        named = Finding.objects.filter(key_digest=keynames.digest(keynames.parse(self._text)))
        return list(_within(named, self._instances).values_list("pk", flat=True)[:MOST_COUNTED])

    @cached_property
    def _sums(self) -> dict[str, int]:
        names = [f"{name}_count" for name in ("open", "resolved", *_TRIAGES.get(self._filters.triage or "", ()))]
        sums = self._groups.aggregate(*(Sum(name) for name in names))
        return {name: sums[f"{name}__sum"] or 0 for name in names}

    def _known_count(self) -> int | None:
        filters = self._filters
        if filters.dict(exclude_none=True).keys() - _KNOWN_TO_GROUPS or filters.state == "near":
            return None
        if filters.triage and filters.state != "open":
            return None
        return sum(self._sums[f"{name}_count"] for name in _TRIAGES.get(filters.triage or "") or self._states)

    def _conditions(self) -> Q:
        filters = self._filters
        wanted: dict[str, Any] = {
            "triage__in": _TRIAGES.get(filters.triage or ""),
            "severity": _level(filters.severity),
            "severity__gte": _level(filters.min_severity),
            "type": filters.type,
            "bytes__gte": filters.min_bytes,
            "bytes__lt": filters.under_bytes,
            "raised_at__gte": filters.since,
        }
        if filters.ttl is not None:
            wanted |= {"ttl_ms__gte": _TTL_EDGES[filters.ttl], "ttl_ms__lt": _TTL_EDGES[filters.ttl + 1]}
        given = {name: value for name, value in wanted.items() if value is not None}
        return Q(**given) & _assigned(self._user, filters.assignee)


def groups(user: User, filters: GroupFilters, *, masking: bool = False) -> QuerySet[FindingGroup]:
    rows = FindingGroup.objects.filter(**filters.dict(include={"kind", "pattern"}, exclude_none=True))
    rows = _within(rows, _instances(user, filters, masking))
    counted = {"open": ["open"], "all": ["open", "resolved"]}.get(filters.triage) or _TRIAGES[filters.triage]
    rows = rows.filter(Q(*((f"{name}_count__gt", 0) for name in counted), _connector=Q.OR))
    # Figures are of what needs attention, unless what was put aside is asked for.
    figures = "" if set(counted) <= set(ACTIVE) else "open_"
    if filters.min_severity:
        rows = rows.filter(**{f"{figures}severity__gte": _level(filters.min_severity)})
    if filters.since:
        rows = rows.filter(raised_at__gte=filters.since)
    if text := (filters.q or "").strip():
        rows = rows.filter(pattern__icontains=text)
    assigned = _assigned(user, filters.assignee)
    if filters.assignee and filters.assignee != "nobody":
        own = Finding.objects.filter(assigned, state=Finding.State.OPEN).order_by()
        members = own.filter(instance=OuterRef("instance"), kind=OuterRef("kind"), pattern=OuterRef("pattern"))
        assigned |= Q(Exists(members))
    orders = {"worst": [f"-{figures}severity", f"-{figures}bytes"], "size": [f"-{figures}bytes"]}
    newest: list[Any] = [F("raised_at").desc(nulls_last=True)]
    return rows.filter(assigned).order_by(*orders.get(filters.sort, newest), "id")


def group_page(rows: QuerySet[FindingGroup], offset: int, limit: int) -> Page:
    ids = list(rows.values_list("pk", flat=True)[offset : offset + limit])
    return Page(_fetched(FindingGroup.objects.all(), ids), rows.count())


@contextmanager
def _by_index(*, may_sort: bool) -> Iterator[None]:
    """PostgreSQL would often read the whole table. Forbidding that inflates its estimates, which would set off JIT."""
    if connection.vendor != "postgresql":
        yield
        return
    with transaction.atomic(), connection.cursor() as cursor:
        sorting = "on" if may_sort else "off"
        cursor.execute(f"SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = {sorting}; SET LOCAL jit = off")
        yield


def _fetched(rows: QuerySet[Any], ids: list[int]) -> list[Any]:
    found = rows.select_related("instance", "assignee").in_bulk(ids)
    return [found[pk] for pk in ids if pk in found]


def _instances(user: User, filters: FindingFilters | GroupFilters, masking: bool) -> QuerySet[Instance] | None:
    """None for every one."""
    wanted = {"pk": filters.instance, "team": filters.team, "environment": filters.environment}
    given = {name: value for name, value in wanted.items() if value is not None}
    if masking and (filters.q or filters.pattern):
        # Guess by guess, a search would give away what is masked.
        given["mask_key_names"] = False
    instances = visible(user, Instance.objects.filter(**given).order_by())
    return instances if instances.query.has_filters() else None


def _within(rows: QuerySet[Any], instances: QuerySet[Instance] | None) -> QuerySet[Any]:
    return rows.order_by() if instances is None else rows.filter(instance__in=instances.values("pk")).order_by()


def _level(name: str | None) -> int | None:
    return Severity[name.upper()].value if name else None


def _assigned(user: User, name: str | None) -> Q:
    if not name:
        return Q()
    if name in ("me", "nobody"):
        return Q(assignee=user.pk if name == "me" else None)
    return Q(assignee=Subquery(User.objects.filter(username__iexact=name.strip()).values("pk")[:1]))
