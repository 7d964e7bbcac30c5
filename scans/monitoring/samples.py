"""Store load samples, and thin them as they age."""

from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.utils import timezone

from keywatch.servers.connection import Info
from scans.live import load
from scans.live.server_audit_memory import evicts_as_a_cache
from scans.models import Instance, LoadSample, WatchedNode

FIGURES = (*load.RATES, *load.LEVELS)
# Past each age, samples become one for each span of so many seconds. That is about 3,000 rows a node.
TIERS = ((timedelta(days=1), 900), (timedelta(days=7), 7200))
KEPT = timedelta(days=90)


def add(node: WatchedNode, info: Info, at: float) -> None:
    """The caller saves `node`, which carries the counters to the next poll."""
    before = load.Counters(**node.state["counters"]) if "counters" in node.state else None
    counters = load.Counters.read(info, at)
    node.state["counters"] = vars(counters)
    node.state["is_cache"] = evicts_as_a_cache(info)
    figures = load.levels(info) | load.rates(before, counters)
    LoadSample.objects.create(node=node, at=datetime.fromtimestamp(at, UTC), **figures)


def current_nodes(instance: Instance) -> list[WatchedNode]:
    """Those that the deployment named when it last answered."""
    nodes = list(instance.watched_nodes.all())
    newest = max((node.polled_at for node in nodes), default=None)
    return [node for node in nodes if node.polled_at == newest]


def unseen(nodes: list[WatchedNode]) -> list[str]:
    """Why the deployment may have more nodes than these."""
    return list(nodes[0].state.get("unseen", [])) if nodes else []


@transaction.atomic
def thin(node: WatchedNode) -> None:
    now = timezone.now()
    node.samples.filter(at__lt=now - KEPT).delete()
    for age, span in TIERS:
        # Only whole spans, so that none gets two rows.
        fine = node.samples.filter(at__lt=_start_of_span(now - age, span), seconds__lt=span)
        spans: dict[datetime, list[LoadSample]] = {}
        for sample in fine:
            spans.setdefault(_start_of_span(sample.at, span), []).append(sample)
        fine.delete()
        LoadSample.objects.bulk_create(_mean(node, start, span, group) for start, group in spans.items())


def _start_of_span(moment: datetime, span: int) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // span * span, UTC)


def _mean(node: WatchedNode, start: datetime, span: int, samples: list[LoadSample]) -> LoadSample:
    known = {name: [value for each in samples if (value := getattr(each, name)) is not None] for name in FIGURES}
    means = {name: sum(values) / len(values) for name, values in known.items() if values}
    return LoadSample(node=node, at=start, seconds=span, **means)
