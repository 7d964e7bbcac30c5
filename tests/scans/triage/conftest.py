import pytest

from keywatch import keynames
from keywatch.access.models import Team
from scans import findings
from scans.models import Environment, Finding, Instance


def add_instance(name="shop", team="default", **fields):
    own = {"team": Team.named(team), "environment": Environment.default(), "host": "redis.invalid"}
    return Instance.objects.create(name=name, **own, **fields)


@pytest.fixture
def shop(cast):
    return add_instance()


def row(name, **facts):
    key = name if isinstance(name, bytes) else name.encode()
    usual = {"kind": "big_key", "pattern": "cart:*", "type": "hash", "bytes": 1000, "length": 6000, "severity": 1}
    return Finding(key=key, label=keynames.show(key), **{"details": {"exceeds": ["collection"]}, **usual, **facts})


def see(instance, *names, **facts):
    """As a scan would. Returns the last one's finding."""
    rows = [row(name, **facts) for name in names]
    findings.upsert(instance, rows)
    return Finding.objects.get(pk=rows[-1].pk)


def only(finding):
    return type(finding).objects.filter(pk=finding.pk)
