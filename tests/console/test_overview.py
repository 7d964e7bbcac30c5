from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from console import refresh
from console.models import Outlook
from console.today import Today
from keywatch.audit.trail import record
from remediation.models import Remediation
from scans.models import Finding, Instance, Scan
from tests.console.history import MIB, invent_finding, invent_instance, invent_node, invent_scan, scan_now, settle

pytestmark = pytest.mark.django_db


def scanned(name, **fields):
    instance = invent_instance(name, **fields)
    invent_scan(instance, 0, {"cart:*": 1000})
    return instance


def test_the_fleet_is_ranked_by_its_worst_trouble_with_the_reason_in_words(cast, call):
    scanned("calm")
    many = scanned("many")
    for number in range(40):
        invent_finding(many, f"p{number}:1", bytes=(number + 1) * 1024)
    invent_finding(scanned("big"), "cart:1", severity=3, bytes=90 * MIB)
    invent_node(scanned("full"), "a:1", [98 * MIB], 100 * MIB)
    invent_node(scanned("cache"), "b:1", [100 * MIB], 100 * MIB, state={"is_cache": True})
    invent_finding(scanned("hot"), "banner", "hot_key", severity=2, pattern="banner")
    invent_instance("unknown")
    invent_scan(invent_instance("forgotten"), 90, {"cart:*": 1000})
    settle()
    assert [
        (row["instance_name"], row["level"], row["reasons"]) for row in call(cast.viewer, "ranking").json()["items"]
    ] == [
        ("full", "critical", ["a:1 is at 98% of maxmemory."]),
        ("big", "high", ["1 big key (90 MiB) in cart:*."]),
        ("hot", "medium", ["1 hot key: banner."]),
        ("unknown", "low", ["No scan has seen all of it yet."]),
        ("forgotten", "low", ["No scan has seen all of it for 90 days."]),
        ("many", "low", ["40 big keys (820 KiB), the worst in p39:*."]),
        ("calm", "calm", []),
        ("cache", "calm", []),
    ]
    assert Today(cast.viewer).headline == "2 instances are at high risk."
    assert (
        call(cast.viewer, "ranking?level=high&order=name&limit=1&offset=1").json()["items"][0]["instance_name"]
        == "full"
    )
    assert call(cast.viewer, "ranking?q=CA").json()["count"] == 2


@pytest.mark.parametrize("triage", ["snoozed", "accepted"])
def test_what_was_put_aside_adds_no_risk_and_is_not_new(cast, triage):
    instance = scanned("shop")
    invent_node(instance, "a:1", [98 * MIB], 100 * MIB)
    invent_finding(instance, "cart:1", severity=4)
    invent_finding(instance, "headroom:a:1", "server", severity=4, pattern="", label="a:1 is at 98% of maxmemory")
    settle()
    assert (Outlook.objects.get().level, len(Outlook.objects.get().reasons), Today(cast.viewer).new_count) == (4, 2, 2)
    Finding.objects.update(triage=triage)
    settle()
    assert (Outlook.objects.get().risk, Today(cast.viewer).new_count) == (0, 0)


def test_only_what_was_raised_within_a_day_is_new(cast, call):
    instance, old = scanned("shop"), timezone.now() - timedelta(hours=25)
    invent_finding(instance, "cart:1")
    invent_finding(instance, "cart:2", raised_at=old)
    invent_finding(instance, "user:1", raised_at=old)
    settle()
    (item,) = call(cast.viewer, "overview").json()["new"]
    assert (item["pattern"], item["raised"], item["findings"]) == ("cart:*", 1, 2)


def test_a_real_failed_scan_stays_listed_until_a_whole_one_works(cast, register, server, work):
    instance = register(server)
    server.client.execute_command("ACL", "SETUSER", "default", "-scan")
    scan_now(cast.requester, instance, work)
    settle()
    (trouble,) = Today(cast.viewer).scan_trouble
    assert trouble.scan_problem.startswith("The last scan failed. The account may not use SCAN")
    server.client.execute_command("ACL", "SETUSER", "default", "+scan")
    for options, listed in (({"match": "a*"}, 1), ({}, 0)):
        scan_now(cast.requester, instance, work, **options)
        settle()
        assert len(Today(cast.viewer).scan_trouble) == listed


def test_a_scan_is_overdue_when_it_does_not_start_or_does_not_end():
    def ago(hours):
        return timezone.now() - timedelta(hours=hours)

    scanned("missed", next_scan_at=ago(2))
    scanned("due", next_scan_at=ago(0.1))
    quiet = f"{ago(3):%H:%M}-{ago(-3):%H:%M}"
    Scan.objects.create(instance=scanned("waiting"), created_at=ago(2))
    Scan.objects.create(instance=scanned("quiet", quiet_hours=quiet), created_at=ago(2))
    Scan.objects.create(instance=scanned("stuck"), state="running", created_at=ago(7), started_at=ago(7))
    Scan.objects.create(instance=scanned("slow"), state="running", created_at=ago(5), started_at=ago(5))
    settle()
    overdue = Outlook.objects.filter(scan_overdue=True).values_list("instance__name", "scan_problem")
    assert {name: problem.split()[-1] for name, problem in overdue} == {
        "missed": "started.",
        "waiting": "started.",
        "stuck": "finished.",
    }


def test_approvals_are_the_users_own_and_undone_remedies_reclaim_nothing(cast, call):
    asked = {"instance": scanned("shop"), "requested_by": cast.requester, "action": "unlink", "keys": ["cart:1"]}
    Remediation.objects.create(**asked, planned_at=timezone.now())
    for state in ("succeeded", "undone"):
        Remediation.objects.create(**asked, state=state, freed_bytes=MIB, finished_at=timezone.now())
    settle()
    mine, theirs = (call(user, "overview").json() for user in (cast.approver, cast.requester))
    assert (mine["headline"], mine["waiting"][0]["title"]) == ("1 request waits for you.", "Delete: cart:1")
    assert (theirs["waiting_count"], theirs["reclaimed_bytes"]) == (0, MIB)


def test_what_a_person_does_is_rated_without_waiting_for_the_minute(cast, work):
    record(cast.admin, "instance.created", invent_instance(), "Created it.")
    assert Today(cast.viewer).headline == "1 instance is not ranked yet."
    refresh.notice_changes()
    work()
    assert Outlook.objects.get().reasons == ["No scan has seen all of it yet."]


def test_pages_and_rating_take_no_more_queries_for_more_instances(cast, browse):
    viewer, counts = browse(cast.viewer), []
    urls = ["/admin/", "/admin/console/outlook/", "/admin/console/pattern/", "/admin/console/searchindex/?q=cart"]
    urls += ["/admin/console/pattern/keys/?pattern=cart:*"]
    for names in ("a", "bcdef"):
        for name in names:
            instance = invent_instance(name)
            invent_node(instance, "a:1", [(360 + 20 * day) * MIB for day in range(6)], 600 * MIB)
            for day in (1, 2):
                invent_scan(instance, 2 - day, {"cart:*": 1000 * day, f"{name}:*": 100}, {"cart:1": 500 * day})
        settle()
        viewer.get(urls[0])
        with CaptureQueriesContext(connection) as queries:
            assert {viewer.get(url).status_code for url in urls} == {200}
            list(refresh._rating_steps(0))
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert Outlook.objects.count() == Instance.objects.count() == 6
