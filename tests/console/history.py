"""Histories to test with: real scans moved back in time, and invented ones where years are needed."""

from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from console.refresh import bring_up_to_date
from keywatch import keynames
from keywatch.access.models import Team
from scans import groups, workflow
from scans.models import Environment, Finding, Instance, LoadSample, Observation, Scan, WatchedNode

MIB = 1024**2


def pass_a_day():
    day = timedelta(days=1)
    moments = {
        Scan: ["created_at", "started_at", "finished_at"],
        Observation: ["at"],
        Finding: ["first_seen_at", "last_seen_at", "raised_at", "resolved_at"],
    }
    for model, fields in moments.items():
        model.objects.update(**{name: F(name) - day for name in fields})


def scan_now(user, instance, work, **options):
    scan = workflow.start(user, instance, pace="full", **options)
    work()
    return Scan.objects.get(pk=scan.pk)


def invent_instance(name="shop", team="default", **fields):
    own = {"name": name, "host": f"{name}.invalid", "team": Team.named(team), "environment": Environment.default()}
    return Instance.objects.create(**own, **fields)


def invent_scan(instance, days_ago, patterns, keys=None, **fields):
    """`patterns` and `keys` give each name's bytes."""
    at = timezone.now() - timedelta(days=days_ago)
    rows = [{"pattern": name, "bytes": size, "keys": size // 100, "type": "hash"} for name, size in patterns.items()]
    totals = {"bytes": sum(patterns.values()), "keys_scanned": sum(row["keys"] for row in rows)}
    report = {"patterns": rows, "keys": totals["keys_scanned"], **fields.pop("report", {})}
    usual = {"state": "succeeded", "complete": True, "address_digest": instance.address_digest}
    moments = dict.fromkeys(["created_at", "started_at", "finished_at"], at)
    scan = Scan.objects.create(instance=instance, report=report, **{**usual, **totals, **moments, **fields})
    for name, size in (keys or {}).items():
        finding = invent_finding(instance, name, bytes=size, last_seen_at=at)
        Observation.objects.create(finding=finding, scan=scan, at=at, bytes=size, length=size // 10)
    return scan


def invent_finding(instance, name, kind="big_key", **fields):
    own = {"key": name.encode(), "label": name, "pattern": f"{name.split(':')[0]}:*", "severity": 1, "type": "hash"}
    own |= {"details": {"exceeds": ["collection"]}, "raised_at": timezone.now()}
    subject = {"instance": instance, "kind": kind, "key_digest": keynames.digest(name.encode())}
    return Finding.objects.update_or_create(**subject, defaults=own | fields)[0]


def invent_node(instance, address, daily_bytes, limit, **fields):
    """The last figure is today's."""
    now = timezone.now()
    polled_at = instance.watched_nodes.values_list("polled_at", flat=True).first() or now
    node = WatchedNode.objects.create(instance=instance, address=address, polled_at=polled_at, **fields)
    for age, used in enumerate(reversed(daily_bytes)):
        LoadSample.objects.create(node=node, at=now - timedelta(days=age), data=used, maxmemory=limit)
    return node


def settle():
    for pk in Instance.objects.values_list("pk", flat=True):
        groups.rebuild(pk)
    bring_up_to_date()
