"""Work out the outlook of a batch of instances, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db.models import Count, Min
from django.utils import timezone

from console import patterns, risk
from console.models import InstanceTrend, KeyForecast, Outlook
from console.scan_trouble import ScanTrouble
from console.trends import forecast, memory
from scans.analysis.cost import Severity
from scans.live.server_audit import HEADROOM
from scans.models import Finding, FindingGroup, Instance
from scans.monitoring.outcomes import open_problems

_FIELDS = [field.name for field in Outlook._meta.concrete_fields if not field.primary_key]


def renew(instance_ids: Collection[int]) -> None:
    instances = Instance.objects.filter(pk__in=instance_ids).select_related("environment", "trend").order_by("pk")
    stored, scan_trouble = Outlook.objects.in_bulk(instance_ids), ScanTrouble(instance_ids)
    nodes, items = memory.primaries(instance_ids), _items(instance_ids)
    reasons, short_of_room = _of_servers(instance_ids)
    serious = _serious_counts([pk for pk, own in items.items() if any(item.severity >= Severity.HIGH for item in own)])
    soon = timezone.now() + timedelta(days=risk.SOON_DAYS)
    crossing = KeyForecast.objects.filter(instance__in=instance_ids, crosses_at__lte=soon).values_list("instance")
    for pk, count, first_at in crossing.annotate(Count("pk"), Min("crosses_at")):
        reasons[pk].append(risk.of_nearing(count, first_at))

    changed, teams_to_recount = [], set()
    for instance in instances.defer("survey", "ca_certificate"):
        pk, outlook = instance.pk, Outlook(instance=instance, counted_for=instance.team_id)
        outlook.findings, outlook.serious_findings = sum(item.findings for item in items[pk]), serious.get(pk, 0)
        trend = getattr(instance, "trend", None)
        _fill_size(outlook, trend)
        _fill_memory(outlook, nodes[pk])
        scan_trouble.fill(outlook, instance)
        reasons[pk] += risk.of_memory(outlook, has_finding=pk in short_of_room)
        reasons[pk] += risk.of_findings(items[pk])
        reasons[pk] += risk.of_scanning(outlook, instance.problem, trend.seen_at if trend else None)
        risk.rate(outlook, reasons[pk])
        old = stored.get(pk)
        if old is None or any(getattr(old, name) != getattr(outlook, name) for name in _FIELDS):
            changed.append(outlook)
        if old and old.counted_for and old.counted_for != instance.team_id:
            teams_to_recount |= {old.counted_for, instance.team_id}
    for team_id in teams_to_recount:
        patterns.recount(team_id)
    Outlook.objects.bulk_create(changed, update_conflicts=True, unique_fields=["instance"], update_fields=_FIELDS)


def _items(instance_ids: Collection[int]) -> defaultdict[int, list[risk.Item]]:
    groups = FindingGroup.objects.filter(instance__in=instance_ids, count__gt=0).order_by()
    items = defaultdict(list)
    for pk, *item in groups.values_list("instance", "kind", "pattern", "severity", "count", "bytes"):
        items[pk].append(risk.Item._make(item))
    return items


def _of_servers(instance_ids: Collection[int]) -> tuple[defaultdict[int, list[risk.Reason]], set[int]]:
    """The reasons, and the instances that have a finding about headroom, even one that was put aside."""
    reasons, short_of_room = defaultdict(list), set()
    for problem in open_problems(instance_ids):
        if is_headroom := problem.check == HEADROOM:
            short_of_room.add(problem.instance_id)
        if not problem.is_put_aside:
            reason = risk.of_server(problem.severity, problem.headline, is_headroom=is_headroom)
            reasons[problem.instance_id].append(reason)
    return reasons, short_of_room


def _serious_counts(instance_ids: list[int]) -> dict[int, int]:
    serious = Finding.objects.filter(Finding.NEEDS_ATTENTION, instance__in=instance_ids, severity__gte=Severity.HIGH)
    return dict(serious.order_by().values_list("instance").annotate(Count("pk")))


def _fill_size(outlook: Outlook, trend: InstanceTrend | None) -> None:
    if trend:
        outlook.bytes, outlook.growth = trend.bytes, forecast.growth(trend.points, timezone.now().timestamp())
        outlook.sparkline = forecast.recent_sizes(trend.points)


def _fill_memory(outlook: Outlook, nodes: list[Any]) -> None:
    measured = [node for node in nodes if node.used is not None]
    if not measured:
        return
    fullest = max(measured, key=lambda node: (node.used / node.limit if node.limit else 0, node.used))
    outlook.node, outlook.used_bytes = fullest.address, int(fullest.used)
    outlook.max_bytes = int(fullest.limit or 0) or None
    outlook.memory_share = fullest.used / fullest.limit if fullest.limit else None
    outlook.is_cache = fullest.state.get("is_cache", False)
    if filling := [(at, node.address) for node in measured if (at := memory.full_at(node))]:
        outlook.full_at, address = min(filling)
        outlook.full_node = address if len(nodes) > 1 else ""
