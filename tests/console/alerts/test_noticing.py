import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from console import refresh
from console.alerts import noticing, routing
from console.alerts.models import Delivery, Destination, Told
from console.models import Outlook
from keywatch.jobs import queue, worker
from keywatch.jobs.lease import LeaseLost
from keywatch.jobs.models import Job
from lab.values import fill
from remediation import workflow as requests
from scans import findings, workflow
from scans.live.server_audit import HEADROOM, subject
from scans.models import Finding, PickUp, Scan
from tests.console.alerts.conftest import find, instances, titles


def test_a_scan_makes_one_message_and_the_same_again_makes_none(server, register, cast, work, add, hear, settings):
    settings.KEYWATCH_URL = "https://keywatch.example"
    instance = register(server)
    add(topics=["findings"])
    for number in range(30):
        server.client.set(f"page:{number}", "x" * 20_000)
    fill(server.client, "cart:1", "hash", 12_000)

    def scan():
        workflow.start(cast.requester, instance, pace="full")
        while worker.run_next(queue.SCANS):
            if instance.scans.first().is_unfinished or Job.objects.filter(queue=queue.SCANS, kind__contains="audit"):
                assert hear() == []
        return hear()

    (message,) = scan()
    count = instance.findings.filter(state="open").count()
    assert count >= 31
    assert (message["title"], message["lines"][-1]) == (
        f"{count} new or worse findings on shop",
        f"And {count - 5} more.",
    )
    assert re.fullmatch(r"Low: cart:1 \(hash, about \d+ KiB, 12,000 elements\)", message["lines"][0])
    assert message["link"] == f"https://keywatch.example{instance.findings_url()}"
    assert scan() == []
    server.client.setrange("page:1", 60 * 2**20, "x")
    (worse,) = scan()
    assert (worse["title"], worse["events"][0]["lines"][0]["key"]) == ("1 new or worse finding on shop", "page:1")


def test_a_destination_hears_only_its_team_topics_and_severity(cast, add, hear, receiver):
    (own,), (other,) = instances(), instances(team="elsewhere")
    add(address=f"{receiver.url}/high", least_severity="high")
    add(address=f"{receiver.url}/none", topics=["memory"])
    add(address=f"{receiver.url}/off", enabled=False)
    add(cast.outsider, address=f"{receiver.url}/other", team="Elsewhere")
    add(User.objects.create_superuser("root"), address=f"{receiver.url}/all", team=None)
    hear()
    find(own, "mild")
    find(own, "grave", severity=4)
    find(other, "theirs")
    hear()
    heard = [(each.path, [line.split()[1] for line in each.json["lines"]]) for each in receiver.received]
    assert sorted(heard) == [
        ("/all", ["grave", "mild"]),
        ("/all", ["theirs"]),
        ("/high", ["grave"]),
        ("/other", ["theirs"]),
    ]


def test_what_was_found_before_a_destination_listened_is_not_news(cast, call, add, hear):
    (instance,) = instances()
    find(instance, "old")
    destination = add()
    assert hear() == []
    call(cast.admin, f"destinations/{destination.pk}", {"enabled": False}, "patch")
    find(instance, "meanwhile")
    call(cast.admin, f"destinations/{destination.pk}", {"enabled": True}, "patch")
    find(instance, "new")
    assert [message["lines"] for message in hear()] == [["Medium: new (hash, 1 MiB, 9,000 elements)"]]


@pytest.mark.parametrize("triage", ["snoozed", "accepted"])
def test_a_finding_that_was_put_aside_alerts_nobody(add, hear, triage):
    (instance,) = instances()
    add()
    find(instance, "aside")
    Finding.objects.update(triage=triage)
    assert hear() == []


def test_a_hot_key_does_not_wait_for_a_long_scan_and_the_scan_loses_nothing(add, hear):
    (instance,) = instances()
    add()
    scan = Scan.objects.create(instance=instance, state="running", started_at=timezone.now())
    find(instance, "first")
    find(instance, "busy", kind="hot_key")
    assert [message["lines"][0].split()[1] for message in hear()] == ["busy"]
    find(instance, "second")
    assert hear() == []
    Scan.objects.filter(pk=scan.pk).update(state="succeeded", finished_at=timezone.now())
    Scan.objects.create(instance=instance, state="running", started_at=timezone.now())
    assert titles(hear()) == ["2 new or worse findings on default-0"]
    assert hear() == []


def test_a_crash_and_a_takeover_lose_nothing_and_double_nothing(add, hear, monkeypatch):
    (instance,) = instances()
    add()
    find(instance, "key")
    Outlook.objects.create(instance=instance, scan_overdue=True)
    post = routing.post

    def post_and_crash(*arguments, **options):
        post(*arguments, **options)
        raise MemoryError

    noticing.request_look()
    noticing.request_look()
    frozen = worker.claim(queue.ALERTS)
    assert worker.claim(queue.ALERTS) is None
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(routing, "post", post_and_crash)
        noticing.NOTICING.run(frozen)
    assert not Delivery.objects.exists()
    assert titles(hear(later=True)) == ["1 new or worse finding on default-0", "The scan of default-0 is overdue"]
    with pytest.raises(LeaseLost):
        noticing.NOTICING.run(frozen)
    assert hear(later=True) == []


def test_memory_is_told_as_it_worsens_and_not_while_it_hovers(add, hear):
    (instance,) = instances()
    add()
    Outlook.objects.create(instance=instance, node="127.0.0.1:6379", max_bytes=2**30)

    def at(share, **fields):
        Outlook.objects.update(memory_share=share, **fields)
        return [message["severity"] for message in hear()]

    assert [at(share) for share in (0.5, 0.91, 0.92, 0.5, 0.91, 0.98, 0.91, 0.98)] == [
        *([], ["high"], [], [], [], ["critical"], [], [])
    ]
    assert at(0.5) == []
    Told.objects.update(over_at=timezone.now() - timedelta(hours=7))
    assert at(0.99, is_cache=True) == []
    assert at(0.5, is_cache=False, full_at=timezone.now() + timedelta(days=10)) == ["high"]


def test_memory_is_not_told_while_its_finding_is_put_aside(add, hear):
    (instance,) = instances()
    headroom = Finding(kind="server", key=subject(HEADROOM, b"node"), label="Nearly full", severity=3)
    findings.upsert(instance, [headroom])
    add()
    Outlook.objects.create(instance=instance, memory_share=0.95, max_bytes=100)
    Finding.objects.update(triage="snoozed")
    assert hear() == []
    Finding.objects.update(triage="acknowledged")
    assert titles(hear()) == ["Memory is running out on default-0"]


def test_a_scan_that_keeps_failing_is_told_once(server, register, cast, work, add, hear):
    instance = register(server)
    add(topics=["scans"])

    def scan(rule):
        server.client.execute_command("ACL SETUSER default", rule)
        workflow.start(cast.requester, instance, pace="full")
        work()
        refresh.bring_up_to_date()
        return titles(hear())

    server.client.set("key", "value")
    failed = ["The scan of shop failed"]
    assert [scan(rule) for rule in ("-scan", "-scan", "+scan", "-scan")] == [failed, [], [], failed]


def test_a_pick_up_that_fails_before_any_scan_is_told_as_a_failure(add, hear):
    (instance,) = instances()
    add(topics=["scans"])
    PickUp.objects.create(instance=instance, source="nightly", has_failed=True, outcome="No file matches.")
    refresh.bring_up_to_date()
    (message,) = hear()
    assert message["title"] == "The scan of default-0 failed"
    assert message["lines"] == ["Its RDB files were not picked up. No file matches."]


def test_a_thousand_failures_at_once_are_one_message(add, hear, django_assert_max_num_queries):
    fleet = instances(1000)
    add()
    hear()
    Outlook.objects.bulk_create(Outlook(instance=each, scan_overdue=True, scan_problem="Late.") for each in fleet)
    with django_assert_max_num_queries(120):
        (message,) = hear()
    assert (message["title"], message["lines"][-1]) == ("1,000 failed or overdue scans", "And 985 more.")
    assert hear() == []


def test_failures_that_trickle_in_are_gathered_once_a_destination_is_busy(add, hear):
    add()
    heard = []
    for instance in instances(25):
        Outlook.objects.create(instance=instance, scan_overdue=True)
        heard += hear()
    assert len(heard) == routing.MOST_PER_PERIOD
    assert Delivery.objects.first().problem == routing.GATHERING
    assert titles(hear(later=True)) == ["15 failed or overdue scans"]


def test_a_request_is_told_when_it_wants_approval_and_when_it_ends(desk, redis, cast, add, hear):
    fill(redis, "old", "hash", 10)
    desk.fix("unlink", "old")
    add(topics=["approvals", "results"], least_severity="critical")
    fill(redis, "cart:1", "hash", 6000)
    request = desk.request("unlink", "cart:1")
    (asked,) = hear()
    assert asked["title"] == f"Request {request.pk} by requester on shop wants approval"
    assert "cart:1" in asked["lines"][0]
    assert (asked["lines"][1], hear()) == ("Reason: It is too big.", [])
    desk.approve(request)
    assert (titles(hear()), hear()) == ([f"Request {request.pk} on shop succeeded"], [])
    requests.undo(cast.approver, request)
    assert hear() == []
    desk.work(request)
    assert titles(hear()) == [f"Request {request.pk} on shop was undone"]


def test_the_digest_comes_once_a_week_and_is_of_the_team_alone(add, hear):
    (own,), (other,) = instances(), instances(team="elsewhere")
    find(own, "a:1", "a:2", severity=3)
    find(other, "b:1", severity=4)
    refresh.bring_up_to_date()
    destination = add(topics=["digest"])
    assert hear() == []
    Destination.objects.update(next_digest_at=timezone.now() - timedelta(days=20))
    (digest,) = hear()
    assert digest["title"] == "Weekly digest for the team default"
    assert (
        digest["lines"][0] == "Findings: 2 open, 2 of them high or critical. This week, 2 new or worse and 0 resolved."
    )
    assert digest["lines"][3].startswith("High: default-0: 2 big keys")
    assert (len(digest["lines"]), hear()) == (4, [])
    destination.refresh_from_db()
    assert (destination.next_digest_at.weekday(), destination.next_digest_at.hour) == (0, 9)
