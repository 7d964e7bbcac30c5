"""A team with one of everything, made through the API on a real server. All its text holds a marker."""

import socket
from contextlib import contextmanager

from django.contrib.contenttypes.models import ContentType
from django.db import transaction
from django.test import Client

from console.alerts.models import Delivery
from console.models import Pattern
from console.refresh import bring_up_to_date
from keywatch.access.accounts import add_user
from keywatch.access.models import Role, Team
from keywatch.audit.models import AuditEvent
from keywatch.jobs.models import Job
from remediation.policies import every_policy
from scans.models import Finding, FindingGroup, Instance, PickUp
from scans.models.hot import Watch
from scans.monitoring import poll


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@contextmanager
def closed_door():
    """A port of our own that refuses connections, as a URL for webhooks."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/hook"


def populate(marker, server, hook, call, work):
    """The IDs of its rows, and its people by role."""
    people = {role.name.lower(): add_user(f"{marker}-{role.name.lower()}", role, marker) for role in Role}
    admin, author = people["admin"], add_user(f"{marker}-author", Role.DBA, marker)

    def make(path, body, user=admin, method="post"):
        answer = call(user, path, body, method)
        assert answer.status_code < 300, (path, answer.text)
        return answer.json().get("id")

    server.client.hset(f"{marker}:cart:1", mapping=dict.fromkeys(range(6000), marker))
    server.client.rpush(f"{marker}:log:1", *range(4500))
    server.client.mset({f"{marker}:session:{number}": marker for number in range(300)})
    server.client.config_set("slowlog-log-slower-than", 0)
    server.client.hgetall(f"{marker}:cart:1")
    server.client.config_set("slowlog-log-slower-than", 10**7)

    ids = {"team": Team.named(marker).pk, "user": author.pk, "membership": author.memberships.get().pk}
    address = {"name": marker, "team": marker, "url": server.url}
    instance = ids["instance"] = make("instances", {**address, "allow_remediation": True})
    own, key = {"instance": instance}, {"key": f"{marker}:cart:1"}
    ids["environment"] = Instance.objects.get(pk=instance).environment_id
    ids["credential"] = make("credentials", {"name": marker, "team": marker, "username": marker})
    webhook = {"channel": "webhook", "address": hook, "secret": marker * 4}
    ids["destination"] = make("destinations", {"name": marker, "team": marker, **webhook})
    for _ in range(2):
        ids["scan"] = make("scans", {**own, "pace": "full"})
        work()
    ids["inspection"] = make("inspections", {**own, **key})
    issued = call(admin, f"instances/{instance}/report-tokens", {"name": marker}).json()
    report = {"host": marker, "process": marker, "seconds": 1, "keys": [{**key, "commands": {"HGET": 10**6}}]}
    Client().post("/api/v1/reports", report, "application/json", headers={"Authorization": f"Bearer {issued['token']}"})
    Watch.objects.filter(instance=instance).delete()
    ids["report-token"], ids["watch"] = issued["id"], make("watches", {**own, "seconds": 2})
    poll.request_poll(Instance.objects.get(pk=instance))
    work()
    bring_up_to_date()
    ids["hot_finding"] = Finding.objects.get(instance=instance, kind="hot_key").pk
    ids["finding"] = Finding.objects.get(instance=instance, kind="big_key", state="open").pk
    ids["group"] = FindingGroup.objects.get(instance=instance, kind="big_key").pk
    ids["pattern"] = Pattern.objects.filter(team=ids["team"]).first().pk
    make(f"findings/{ids['finding']}/comments", {"text": marker})
    make(f"findings/{ids['finding']}/triage", {"action": "assign", "assignee": author.username})
    make(f"patterns/{ids['pattern']}", {"name": marker, "owner": marker}, method="patch")
    request = {**own, "action": "unlink", "reason": marker, "pattern": f"{marker}:session:*"}
    ids["remediation"] = make("remediations", request, author)
    ids["cleanup"] = make("cleanups", {**request, "name": marker, "schedule": "0 3 * * *"}, author)
    bounds = {"patterns": [f"{marker}:none"], "actions": ["unlink"], "max_bytes": 1, "lasts": "1 day"}
    ids["standing"] = make("standing-approvals", {"instances": [instance], "reason": marker, **bounds})
    ids["token"] = make("tokens", {"name": marker}, author)
    Job.objects.exclude(queue="remedies").delete()
    work()
    make(f"destinations/{ids['destination']}/test", {})
    PickUp.objects.create(instance_id=instance, source="dumps", patterns=f"{marker}.rdb")
    Job.objects.all().delete()
    ids["delivery"] = Delivery.objects.filter(destination=ids["destination"]).first().pk
    ids["policy"] = every_policy().get(environment=ids["environment"]).pk
    ids["instance_type"] = ContentType.objects.get_for_model(Instance).pk
    ids["event"] = AuditEvent.objects.filter(team=ids["team"]).first().pk
    return {**ids, "marker": marker, "url": server.url, "hook": hook}, people
