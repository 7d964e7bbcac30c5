from dataclasses import replace
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.utils import timezone

from keywatch.servers import acl
from keywatch.servers.capabilities import probe
from keywatch.servers.connection import Connection
from keywatch.servers.target import Login
from scans import findings
from scans.models import Finding, Scan
from scans.monitoring import audit, poll


def grant(group, *rules):
    """Give each data node the documented scanning account, changed by `rules`."""
    for node in group.servers:
        if node is not getattr(group, "sentinel", None):
            with Connection(node.target) as connection:
                connection.call(*acl.scanning_line(probe(connection), "secret").split())
                connection.call(*acl.inspecting_line().split(), "+config|get", *rules)


@pytest.fixture
def watch(register):
    """`watch(group, "-info")` registers it under the least-privilege account, less any rules."""

    def make(group, *rules, **fields):
        grant(group, *rules)
        return register(SimpleNamespace(target=replace(group.target, login=Login("keywatch-scan", "secret"))), **fields)

    return make


@pytest.fixture
def run_poll(work):
    def run():
        poll.request_poll()
        work()

    return run


@pytest.fixture
def run_audit(work):
    """As after a scan with this report. Returns the open server findings by name."""

    def run(instance, report=None, **fields):
        fields = {"state": "succeeded", "complete": True, "report": report or {}, **fields}
        audit.after_scan(Scan.objects.create(instance=instance, address_digest=instance.address_digest, **fields))
        work()
        return open_problems(instance)

    return run


def open_problems(instance):
    return {bytes(finding.key): finding for finding in instance.findings.filter(kind="server", state="open")}


def big_key(instance, key, **fields):
    facts = {"type": "hash", "length": 200_000, "bytes": 10**7, "encoding": "hashtable", "ttl_ms": -1, **fields}
    row = Finding(kind="big_key", key=key, label=key.decode(errors="replace"), severity=2, **facts)
    row.last_seen_at = timezone.now()
    findings.upsert(instance, [row])
    return Finding.of_key(instance, row.db, key).get()


def everything_stored():
    rows = [row for model in apps.get_models() for row in model.objects.values_list()]
    return repr([bytes(cell) if isinstance(cell, memoryview) else cell for row in rows for cell in row])
