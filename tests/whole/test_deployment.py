"""Web, workers and beat as separate processes with separate homes, on PostgreSQL and a Redis broker."""

import subprocess
import sys

import pytest

from lab.deployment import Deployment
from lab.keyspaces import collection, load, small_keys
from lab.postgres import Postgres
from lab.processes import wait_for
from lab.s3 import BUCKET, S3
from lab.servers import Server
from lab.site import KEYWATCH

_WITH_A_FAST_CLOCK = """
import datetime, sys
from django.utils import timezone
true_now, ahead = timezone.now, datetime.timedelta(seconds=int(sys.argv.pop(1)))
timezone.now = lambda: true_now() + ahead
from keywatch.cli import main
main()
"""


def ahead_by(seconds):
    return (sys.executable, "-c", _WITH_A_FAST_CLOCK, str(seconds))


@pytest.fixture
def database(start):
    return start(Postgres())


@pytest.fixture
def broker(start):
    return start(Server())


def test_two_beats_a_lost_broker_and_a_database_restart_lose_nothing_and_double_nothing(
    start, database, broker, server
):
    def scans():
        return site.sql("SELECT count(*), count(*) FILTER (WHERE complete) FROM scans_scan")[0]

    def fall_due():
        site.sql("UPDATE scans_instance SET next_scan_at = now() - interval '1 day'")

    site = start(Deployment(database.url, broker.url, KEYWATCH_LEASE_SECONDS="4"))
    # By its own clock, every lease of the other worker has run out.
    site.add("worker", command=ahead_by(40))
    for part in ("worker", "beat", "beat"):
        site.add(part)
    load(server, [*small_keys(2000), *collection("list", "queue", 6000)])
    admin, approver = site.token("admin", "admin"), site.token("approver", "approver")
    for number in range(6):
        fields = {"name": f"shop {number}", "url": server.url, "schedule": "0 0 1 1 *", "allow_remediation": True}
        site.api(admin, "instances", fields)
    site.wait_for_health()
    fall_due()
    wait_for(lambda: scans() == (6, 6), 60, "the scheduled scans", 0.2)

    broker.kill()
    trim = {
        "instance": 1,
        "key": "queue",
        "action": "trim",
        "params": {"keep": 100, "newest": "tail"},
        "reason": "Old.",
    }
    path = f"remediations/{site.api(admin, 'remediations', trim)['id']}"
    site.api(approver, f"{path}/approve", {})
    site.wait_for_state(admin, path, "succeeded")
    assert b"Log in" in site.get("/")
    site.wait_for_health("The scheduler has not been heard")
    fall_due()
    broker.start()
    wait_for(lambda: scans()[0] == 12, 60, "the scans that were missed", 0.05)

    site.api(approver, f"{path}/undo", {})
    database.kill()
    site.wait_for_health("The database cannot be reached.")
    assert site.get("/healthz?live")
    database.start()
    site.wait_for_health()
    site.wait_for_state(admin, path, "undone")
    wait_for(lambda: scans() == (12, 12), 90, "the scans to end", 0.2)
    assert server.client.lrange("queue", 0, -1) == [b"item:%d" % number for number in range(6000)]
    assert site.sql("SELECT DISTINCT keys_scanned, big_key_count FROM scans_scan WHERE id <= 6") == [(2001, 1)]
    assert site.sql("SELECT count(*) FROM scans_finding WHERE label = 'queue'") == [(6,)]
    assert all(part.process.poll() is None for part in site.parts)


def test_workers_of_a_zone_that_share_no_folder_share_backups_through_a_bucket(start, database, broker, server):
    bucket = start(S3())
    site = start(Deployment(database.url, broker.url, KEYWATCH_BACKUP_URL=bucket.url("keywatch")))
    load(server, collection("hash", "cart", 20_000))
    before = server.client.hgetall("cart")
    admin, approver = site.token("admin", "admin"), site.token("approver", "approver")
    site.api(admin, "instances", {"name": "shop", "url": server.url, "allow_remediation": True, "network_zone": "east"})
    site.api(admin, "remediations", {"instance": 1, "key": "cart", "action": "unlink", "reason": "Old."})
    assert "No worker is running in a network zone" in site.health()

    first = site.add("worker", "remedies", "--zone", "East")
    wait_for(lambda: site.api(admin, "remediations/1")["key_count"], 60, "the plan", 0.2)
    site.api(approver, "remediations/1/approve", {})
    site.wait_for_state(admin, "remediations/1", "succeeded")
    first.process.terminate()
    assert first.process.wait() == 0
    assert site.sql("SELECT * FROM keywatch_presence") == []
    assert bucket.client.list_objects_v2(Bucket=BUCKET, Prefix="keywatch/request-1/")["KeyCount"] > 0
    assert (server.client.dbsize(), list(site.folder.rglob("*.kwb"))) == (0, [])

    site.add("worker", "remedies", KEYWATCH_ZONE="east", command=ahead_by(3600))
    site.api(approver, "remediations/1/undo", {})
    site.wait_for_health("so it takes no jobs")
    assert server.client.dbsize() == 0
    site.add("worker", "remedies", KEYWATCH_ZONE="east")
    site.wait_for_state(admin, "remediations/1", "undone")
    assert server.client.hgetall("cart") == before
    assert "Traceback" not in site.log.read_text()

    for name, words in (("KEYWATCH_SECRET_KEY", "secret key differs"), ("KEYWATCH_ENCRYPTION_KEYS", "encryption key")):
        variables = {**site.variables, "KEYWATCH_HOME": str(site.folder / name), name: ""}
        refused = subprocess.run([*KEYWATCH, "worker"], env=variables, capture_output=True, text=True, timeout=60)
        assert (refused.returncode, words in refused.stderr, "Traceback" in refused.stderr) == (1, True, False)
