"""Findings follow the newest data, in whatever order it arrives."""

from datetime import timedelta
from itertools import permutations

import pytest
from django.utils import timezone

from remediation.models import Remediation
from scans import findings, workflow
from scans.admin.instances import with_figures
from scans.models import Finding, Instance, Scan
from tests.scans.snapshots.sending import snapshot, upload

NOW = timezone.now().replace(microsecond=0)
MONDAY, TUESDAY, WEDNESDAY = (NOW - timedelta(days=days) for days in (3, 2, 1))
WEEK = (
    snapshot(MONDAY, growing=20_000, gone=20_000, back=20_000),
    snapshot(TUESDAY, growing=30_000, brief=20_000),
    snapshot(WEDNESDAY, growing=40_000, back=50_000, small=1, tiny=1),
)


@pytest.fixture
def read(cast, instance, work):
    def send(data):
        upload(cast.requester, instance, data)
        work()

    return send


def states():
    return {finding.label: (finding.state, finding.length) for finding in Finding.objects.filter(kind="big_key")}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_snapshots_give_the_same_findings_in_any_order(read, order):
    for day in order:
        read(WEEK[day])
    assert states() == {
        "growing": ("open", 40_000),
        "back": ("open", 50_000),
        "gone": ("resolved", 20_000),
        "brief": ("resolved", 20_000),
    }
    growing = Finding.objects.get(label="growing")
    assert (growing.first_seen_at, growing.last_seen_at) == (MONDAY, WEDNESDAY)
    assert list(growing.observations.values_list("at", "length")) == [
        (MONDAY, 20_000),
        (TUESDAY, 30_000),
        (WEDNESDAY, 40_000),
    ]
    assert with_figures(Instance.objects.all()).get().key_count == 4


def test_an_older_snapshot_never_overrides_a_live_scan(cast, instance, server, work, read):
    server.client.mset({"growing": "v" * 90_000, "new": "v" * 20_000})
    workflow.start(cast.requester, instance, pace="full")
    work()
    read(WEEK[1])
    assert states() == {"growing": ("open", 90_000), "new": ("open", 20_000), "brief": ("resolved", 20_000)}


def test_a_snapshot_from_before_a_remedy_does_not_reopen_its_finding(read):
    read(WEEK[0])
    findings.resolve(Finding.objects.filter(label="growing"))
    read(WEEK[2])
    assert states()["growing"] == ("resolved", 20_000)


def test_a_snapshot_from_the_future_is_dated_now(read):
    read(snapshot(NOW + timedelta(days=400), growing=20_000))
    assert Scan.objects.get().snapshot_at <= timezone.now()


def test_a_remedy_is_planned_against_the_live_key(cast, call, instance, server, read, work):
    Instance.objects.update(allow_remediation=True)
    read(WEEK[0])
    server.client.set("growing", "v" * 77_777)
    request = {"instance": instance.pk, "db": 0, "key": "growing", "action": "unlink", "reason": "Too big."}
    assert call(cast.requester, "remediations", request).status_code == 201
    work()
    assert Remediation.objects.get().bytes == server.client.memory_usage("growing")
