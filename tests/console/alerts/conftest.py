from datetime import timedelta

import pytest
from django.utils import timezone

from console.alerts import noticing, raised
from console.alerts.models import Destination
from keywatch.access.models import Team
from keywatch.jobs import queue, worker
from keywatch.jobs.models import Job
from lab.listeners import Receiver
from scans import findings
from scans.models import Environment, Finding, Instance
from tests.remediation.desk import desk, redis

__all__ = ["desk", "redis"]
SECRET = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def receiver(start):
    return start(Receiver())


@pytest.fixture
def add(cast, call, receiver):
    """`add()` is a webhook of the cast's team, with every topic and severity."""

    def make(user=None, **fields):
        body = {"name": "hook", "channel": "webhook", "address": f"{receiver.url}/t0ken", "secret": SECRET}
        answer = call(user or cast.admin, "destinations", {**body, "least_severity": "low", **fields})
        assert answer.status_code == 201, answer.content
        return Destination.objects.get(pk=answer.json()["id"])

    return make


@pytest.fixture
def hear(receiver, monkeypatch):
    """`hear()` is one turn of the clock, and returns the messages that arrived. `later` skips the waits."""
    monkeypatch.setattr(raised, "SETTLING", timedelta())

    def turn(later=False):
        before = len(receiver.received)
        noticing.request_look()
        if later:
            Job.objects.filter(queue=queue.ALERTS).update(due_at=timezone.now())
        while worker.run_next(queue.ALERTS):
            pass
        assert not Job.objects.filter(queue=queue.ALERTS, failures__gt=0)
        return [each.json for each in receiver.received[before:]]

    return turn


def instances(count=1, team="default", **fields):
    """Rows only: nothing connects to them."""
    own = {"team": Team.named(team), "environment": Environment.default(), "host": "127.0.0.1", **fields}
    return Instance.objects.bulk_create(Instance(name=f"{team}-{number}", **own) for number in range(count))


def find(instance, *names, severity=2, kind="big_key"):
    facts = {"kind": kind, "severity": severity, "type": "hash", "bytes": 2**20, "length": 9000}
    rows = [Finding(key=name.encode(), label=name, pattern=name, details={"exceeds": []}, **facts) for name in names]
    findings.upsert(instance, rows)


def titles(messages):
    return [message["title"] for message in messages]
