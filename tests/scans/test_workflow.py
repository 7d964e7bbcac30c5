import csv
import io
from base64 import b64decode
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from keywatch.jobs import worker
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job
from keywatch.refusals import Conflict
from lab.keyspaces import load, small_keys
from lab.planted import PLANTED
from scans import findings, scheduler, schedules, workflow
from scans.analysis import big_keys
from scans.live import shard
from scans.models import Finding, Instance, Scan
from tests.scans.live.scanning import fill

BIG = "v" * 20_000


@pytest.fixture
def instance(register, server):
    return register(server)


@pytest.fixture
def scan(cast, instance, work):
    def run(**options):
        started = workflow.start(cast.requester, instance, **{"pace": "full", **options})
        work()
        return Scan.objects.get(pk=started.pk)

    return run


def open_keys():
    return {bytes(key) for key in Finding.objects.filter(state="open", kind="big_key").values_list("key", flat=True)}


def test_the_api_scans_and_gives_every_name_back_exactly(cast, call, instance, server, work):
    fill(server, 100)
    server.client.set("=cmd|' /C calc'!A0", BIG)
    started = call(cast.requester, "scans", {"instance": instance.pk}).json()
    work()
    ended = call(cast.viewer, f"scans/{started['id']}").json()
    assert (started["state"], ended["state"], ended["complete"], ended["keys_scanned"]) == (
        "pending",
        "succeeded",
        True,
        119,
    )
    items = call(cast.viewer, f"findings?instance={instance.pk}&kind=big_key").json()["items"]
    listed = {b64decode(item["key_base64"]): (item["type"], item["length"]) for item in items}
    assert listed == {**PLANTED, b"=cmd|' /C calc'!A0": ("string", 20_000)}
    download = call(cast.viewer, f"findings.csv?instance={instance.pk}&kind=big_key").getvalue().decode("utf-8-sig")
    csv.field_size_limit(10**6)
    rows = list(csv.DictReader(io.StringIO(download)))
    assert {b64decode(row["key_base64"]) for row in rows} == set(listed)
    assert "'=cmd|' /C calc'!A0" in [row["key"] for row in rows]


def test_roles_and_teams_bound_the_api(cast, call, instance, server, scan):
    server.client.set("big", BIG)
    done, finding = scan(), Finding.objects.get(kind="big_key")
    assert call(cast.viewer, "scans", {"instance": instance.pk}).status_code == 403
    assert call(cast.outsider, "scans", {"instance": instance.pk}).status_code == 404
    for path in (f"scans/{done.pk}", f"findings/{finding.pk}", f"instances/{instance.pk}"):
        assert (call(cast.viewer, path).status_code, call(cast.outsider, path).status_code) == (200, 404)
    for path in ("scans", f"findings?instance={instance.pk}", "instances"):
        assert call(cast.outsider, path).json()["count"] == 0 < call(cast.viewer, path).json()["count"]
    assert b"big" not in call(cast.outsider, "findings.csv").getvalue()


def test_a_finding_is_one_row_with_a_history(server, scan):
    for length in (20_000, 30_000, 1, 40_000):
        server.client.set("page", "v" * length)
        scan()
        assert open_keys() == ({b"page"} if length > 1 else set())
    finding = Finding.objects.get(kind="big_key")
    assert [seen.length for seen in finding.observations.all()] == [20_000, 30_000, 40_000]
    assert finding.first_seen_at == finding.observations.first().at


def test_a_crowded_pattern_is_a_finding(server, instance, scan):
    Instance.objects.update(pattern_keys=500)
    load(server, small_keys(2000), db=4)
    scan()
    finding = Finding.objects.get(kind="pattern")
    assert (finding.label, finding.db, finding.length, finding.details) == ("session:*", 4, 500, {"no_ttl_share": 0})


def test_a_scan_resolves_only_what_it_could_have_seen(server, scan, monkeypatch):
    server.client.mset({"a:1": BIG, "b:1": BIG, "c:1": BIG, "c:2": BIG})
    server.connect(1).set("d:1", BIG)
    scan()
    server.client.delete("a:1", "b:1")
    server.connect(1).flushdb()

    server.client.execute_command("ACL SETUSER default resetkeys ~c:1")
    assert scan().state == "failed"
    server.client.execute_command("ACL SETUSER default allkeys")
    with monkeypatch.context() as patch:
        patch.setattr(big_keys, "MOST_KEYS", 1)
        assert scan().report["big_keys_cut"]
    assert len(open_keys()) == 5
    scan(match="a:*")
    assert open_keys() == {b"b:1", b"c:1", b"c:2", b"d:1"}
    scan(db=1)
    assert open_keys() == {b"b:1", b"c:1", b"c:2"}


def test_lengths_alone_do_not_resolve_a_key_that_is_big_in_memory(server, scan):
    server.client.hset("fat", "field", "v" * 6 * 1024**2)
    scan()
    server.client.execute_command("ACL SETUSER default -memory")
    assert scan().report["sizes_estimated"]
    assert open_keys() == {b"fat"}


def test_a_scan_does_not_reopen_what_was_fixed_while_it_ran(cast, server, instance, scan, work):
    server.client.set("big", BIG)
    scan()
    workflow.start(cast.requester, instance)
    assert worker.run_next("scans") and worker.run_next("scans")
    findings.resolve(Finding.objects.all())
    work()
    assert open_keys() == set()


def test_an_unreachable_server_fails_the_scan_and_shows_in_its_health(server, scan):
    server.kill()
    failed = scan()
    assert (failed.state, failed.outcome[0]) == ("failed", "Failed")
    assert "refused the connection" in failed.gaps[0] == Instance.objects.get().problem


def test_one_scan_runs_at_a_time(cast, instance):
    first = workflow.start(cast.requester, instance)
    assert workflow.start(cast.approver, instance) == first
    with pytest.raises(Conflict, match="Another scan of shop is under way"):
        workflow.start(cast.requester, instance, match="cart:*")


@pytest.fixture
def half_done(cast, instance, server, monkeypatch):
    load(server, small_keys(20_000))
    monkeypatch.setattr(shard, "CHECKPOINT_SECONDS", 0.02)
    monkeypatch.setattr(shard, "REPORT_SECONDS", 0)
    monkeypatch.setattr(Lease, "should_yield", lambda self: True)
    started = workflow.start(cast.requester, instance)
    assert all(worker.run_next("scans") for _ in range(3))
    return Scan.objects.get(pk=started.pk)


def test_progress_is_live_and_cancel_stops_the_scan(cast, browse, half_done):
    dba, url = browse(cast.requester), half_done.get_absolute_url()
    assert 0 < half_done.progress.share < 1
    assert " left" in dba.get(f"{url}progress/").text
    assert browse(cast.viewer).post(f"{url}cancel/").status_code == 403
    dba.post(f"{url}cancel/")
    assert (Scan.objects.get().state, dba.get(f"{url}progress/").status_code) == ("cancelled", 204)
    assert not Job.objects.exists()


def test_a_change_of_address_ends_the_scan(half_done, work):
    Instance.objects.update(db=5)
    work()
    assert Scan.objects.get().gaps == ["The instance's address was changed during the scan."]


def test_quiet_hours_hold_a_scan_until_it_is_made_urgent(cast, instance, scan, work):
    now = timezone.now()
    Instance.objects.update(quiet_hours=f"{now - timedelta(hours=1):%H:%M}-{now + timedelta(hours=1):%H:%M}")
    waiting = scan()
    assert (waiting.state, waiting.status) == (
        "pending",
        f"Paused: quiet hours until {now + timedelta(hours=1):%H:%M} UTC.",
    )
    workflow.mark_urgent(cast.requester, waiting)
    work()
    assert Scan.objects.get().state == "succeeded"


def test_a_due_schedule_starts_one_scan(instance):
    Instance.objects.update(schedule="* * * * *", next_scan_at=timezone.now() - timedelta(days=3))
    scheduler.start_due()
    Scan.objects.update(state="succeeded")
    Instance.objects.update(
        schedule="0 0 1 1 *", next_scan_at=Instance.objects.get().next_scan_at + timedelta(minutes=1)
    )
    scheduler.start_due()
    assert Scan.objects.get().requested_by is None


def test_schedules_and_hours_follow_the_local_clock_through_summer_time():
    before = datetime(2026, 3, 28, 12, tzinfo=UTC)
    assert schedules.next_run("0 9 * * *", "Europe/Berlin", before) == datetime(2026, 3, 29, 7, tzinfo=UTC)
    night = before + timedelta(hours=10)
    assert schedules.end_of_hours("22:00-06:00", "Europe/Berlin", night) == datetime(2026, 3, 29, 4, tzinfo=UTC)
    assert schedules.end_of_hours("22:00-06:00", "Europe/Berlin", before) is None
