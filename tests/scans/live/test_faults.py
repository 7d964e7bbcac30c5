"""A fault in the middle of a scan ends in a correct report, or in one that names what it missed."""

import pytest

from keywatch.servers import connection, reading
from keywatch.servers.pacing import FULL
from keywatch.servers.slots import slot_of
from keywatch.servers.target import Target
from lab.planted import PLANTED
from lab.proxy import Proxy
from lab.servers import Cluster, Replicated, Sentinelled, Server
from scans.live import shard
from scans.live.deployment import scan
from scans.live.options import Options
from tests.scans.live.scanning import Interrupted, fill, found, scan_fast

SMALL = 6000
ALL_KEYS = SMALL + len(PLANTED) + 2


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(shard, "RETRY_SECONDS", (0.05, 0.1, 0.2))


def assert_whole(report):
    assert report.gaps == []
    assert found(report) == PLANTED
    assert report.summary()["keys_scanned"] == ALL_KEYS


def test_a_scan_resumes_from_its_cursor(server):
    fill(server, SMALL)
    server.client.config_resetstat()
    assert_whole(Interrupted(server.target, lambda: server.client.client_kill_filter(_type="normal")).run())
    assert server.client.info("commandstats")["cmdstat_memory|usage"]["calls"] < ALL_KEYS * 1.05


def test_a_restart_starts_the_scan_again(server):
    assert_whole(Interrupted(fill(server, SMALL).target, server.restart).run())


def test_a_node_that_is_loading_pauses_the_scan(start):
    server = fill(start(Server("key-load-delay 400", "loading-process-events-interval-bytes 1024")), SMALL)
    server.client.save()
    server.kill()
    server.start()
    statuses = set()
    assert_whole(scan(server.target, Options(pace=FULL), lambda progress: statuses.add(progress.status)))
    assert f"Paused: {server.address} is loading its data." in statuses


def test_a_dead_replica_hands_over_to_the_primary(start):
    group = fill(start(Replicated()), SMALL)
    report = Interrupted(group.target, group.replicas[0].kill).run()
    assert_whole(report)
    assert report.sources[0]["role"] == "primary"


def test_a_sentinel_failover_is_followed(start):
    group = fill(start(Sentinelled()), SMALL)
    assert_whole(Interrupted(group.target, group.fail_over).run())


def test_a_cluster_failover_of_the_registered_node_is_followed(start, monkeypatch):
    monkeypatch.setattr(shard, "RETRY_SECONDS", (0.5, 2, 4))
    cluster = fill(start(Cluster(with_replicas=True)), SMALL)
    assert_whole(Interrupted(cluster.target, lambda: cluster.fail_over(0)).run())


def test_a_replica_without_its_primary_is_read_as_a_last_resort(start):
    group = fill(start(Replicated()), SMALL)
    group.primary.kill()
    report = scan_fast(group.replicas[0].target)
    assert found(report) == PLANTED
    assert report.gaps == [
        f"{group.primary.address} is down, so its replica {group.replicas[0].address} was read and may be stale."
    ]


def test_a_shard_that_is_down_is_named(start):
    cluster = fill(start(Cluster()), SMALL)
    dead = cluster.primaries[2]
    report = Interrupted(cluster.target, dead.kill).run()
    assert not report.complete
    assert report.gaps == [
        f"The scan of slots 10922-16383 could not be done. {dead.address} refused the connection. "
        "Is the server running on that port?"
    ]
    assert set(found(report)) == {name for name in PLANTED if slot_of(name) < 10922}


@pytest.mark.parametrize("finished", [False, True])
def test_a_migrating_slot_is_named(start, finished):
    cluster = fill(start(Cluster()), SMALL)
    source, destination = cluster.primaries[1], cluster.primaries[0]

    def migrate():
        cluster.begin_migration(6000, source, destination)
        if finished:
            cluster.finish_migration(6000, source, destination)

    report = Interrupted(cluster.target, migrate).run()
    assert set(report.gaps) == {"Slots 6000 were migrating during the scan, so their keys may have been missed."}


def test_a_socket_that_hangs_ends_the_scan(server, start, monkeypatch):
    monkeypatch.setattr(connection.Connection.__init__, "__defaults__", (None, 1.0))
    monkeypatch.setattr(reading.Reader.__init__, "__defaults__", (1.0,))
    monkeypatch.setattr(shard, "RETRY_SECONDS", (0.05,))
    proxy = start(Proxy(fill(server, SMALL).port))

    class HangsWithinASlice(Interrupted):
        def checkpoint(self, saved):
            super().checkpoint(saved)
            self.fault, proxy.silent = None, True
            return False

    (gap,) = HangsWithinASlice(Target(proxy.address), None).run().gaps
    assert gap.startswith("The scan of the server stopped after ")
    assert gap.endswith(f"{proxy.address} did not answer within 1 s.")
