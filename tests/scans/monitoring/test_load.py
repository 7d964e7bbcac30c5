import socket
import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from lab.processes import wait_for
from lab.proxy import Proxy
from lab.servers import Cluster, Replicated, Sentinelled, Server
from scans.live.load import Counters, rates
from scans.models import LoadSample, WatchedNode
from scans.monitoring import charts, poll, retention, samples
from tests.scans.monitoring.conftest import grant


def counters(at, ops, cpu=0.0, run_id="a", uptime=1000):
    return Counters(at, run_id, uptime, {"ops": ops, "cpu": cpu})


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (counters(60, 6600, 36), {"ops": 10, "cpu": 0.5}),
        (counters(60, 200, 2, "b", uptime=20), {"ops": 10, "cpu": 0.1}),
        (counters(60, 10**9, 2, "b"), {}),
        (counters(60, 5, 36), {"cpu": 0.5}),
        (counters(3600, 6600, 36), {}),
        (counters(0, 6600, 36), {}),
    ],
    ids=["steady", "restart", "another process", "RESETSTAT", "long silence", "no time"],
)
def test_rates_survive_what_resets_counters(now, expected):
    assert rates(counters(0, 6000, 6), now) == expected


def test_memory_is_split_into_data_and_buffers_on_every_node(flavour, start, watch, run_poll):
    group = start(Replicated("repl-backlog-size 2mb", flavour=flavour))
    instance = watch(group)
    run_poll()
    for number in range(5):
        group.client.set(f"blob:{number}", bytes(2_000_000))
    group.settle()
    with socket.create_connection(group.primary.address) as stalled:
        stalled.sendall(b"LPUSH pile " + b"x" * 10_000 + b"\r\n" + b"LRANGE pile 0 0\r\n" * 3000)
        wait_for(lambda: group.client.info("commandstats").get("cmdstat_lrange", {}).get("calls") == 3000)
        # Redis 6.2 brings its count of client memory up to date only now and then.
        wait_for(lambda: (info := group.client.info())["used_memory"] - info["mem_clients_normal"] < 16e6)
        run_poll()

    primary, replica = samples.current_nodes(instance)
    before, after = primary.samples.all()
    assert (primary.address, replica.is_primary) == (str(group.primary.address), False)
    assert 5e6 < after.data - before.data < 20e6
    assert after.client_buffers > 15e6
    assert after.replica_buffers > 1e6
    assert after.fragmentation >= 0
    assert (before.ops, after.keys, replica.samples.count()) == (None, 6, 2)
    assert after.ops * (after.at - before.at).total_seconds() == pytest.approx(3000, abs=900)


def test_a_restart_gives_no_negative_rate(server, register, run_poll):
    register(server)
    server.client.set("blob", bytes(1_000_000))
    run_poll()
    server.restart(keep_data=False)
    run_poll()
    assert 0 < LoadSample.objects.last().bytes_in < 100_000


def test_a_cluster_is_polled_whole_and_a_dead_node_is_named(start, watch, run_poll):
    cluster = start(Cluster(with_replicas=True, shards=2))
    instance = watch(cluster)
    cluster.replicas[1].kill()
    run_poll()
    instance.refresh_from_db()
    dead = str(cluster.replicas[1].address)
    counts = {node.address: node.samples.count() for node in samples.current_nodes(instance)}
    assert counts == {str(node.address): int(str(node.address) != dead) for node in cluster.servers}
    assert instance.problem == f"{dead} refused the connection. Is the server running on that port?"


def test_polling_follows_a_sentinel_failover(start, watch, run_poll):
    group = start(Sentinelled(sentinel_password="watcher"))
    instance = watch(group)
    run_poll()
    group.fail_over()
    run_poll()
    primary = samples.current_nodes(instance)[0]
    assert (primary.address, primary.is_primary, primary.samples.count()) == (str(group.primary.address), True, 2)


def test_hung_instances_delay_no_other(server, start, register, run_poll, monkeypatch):
    hung = start(Server())
    for number in range(12):
        register(hung, name=f"hung {number}")
    healthy = register(server)
    hung.freeze()
    stored, store = threading.Event(), poll._store

    def store_then_thaw(instance, answer):
        # Had the hung ones been waited for, they would have timed out before this.
        store(instance, answer)
        if instance == healthy:
            stored.set()
            hung.thaw()

    monkeypatch.setattr(poll, "_store", store_then_thaw)
    run_poll()
    assert stored.is_set()
    assert LoadSample.objects.count() == 13
    assert LoadSample.objects.order_by("pk").first().node.instance == healthy


def test_a_round_ends_even_if_an_instance_never_answers(server, start, register, run_poll, monkeypatch):
    proxy = start(Proxy(server.port))
    proxy.silent = True
    instance = register(server, port=proxy.address.port)
    monkeypatch.setattr(poll, "LONGEST_ROUND_SECONDS", 0.5)
    run_poll()
    instance.refresh_from_db()
    assert instance.problem == poll.TOO_SLOW


def test_health_follows_the_poll(server, register, run_poll):
    instance = register(server)
    run_poll()
    server.kill()
    run_poll()
    instance.refresh_from_db()
    assert "refused the connection" in instance.problem
    assert instance.watched_nodes.get().load_problem == instance.problem
    server.start()
    run_poll()
    instance.refresh_from_db()
    assert (instance.problem, instance.watched_nodes.get().load_problem) == ("", "")


def test_without_info_nothing_is_charted_and_the_reason_is_kept(server, watch, run_poll):
    instance = watch(server, "-info")
    run_poll()
    assert not LoadSample.objects.exists()
    assert instance.watched_nodes.get().load_problem == f"INFO is not available to this account on {server.address}."
    grant(server)
    run_poll()
    assert LoadSample.objects.count() == 1


def test_old_samples_are_thinned_and_dropped(server, register, work):
    instance, now = register(server), timezone.now()
    node = WatchedNode.objects.create(instance=instance, address="db:1")
    WatchedNode.objects.create(instance=instance, address="gone:1", polled_at=now - timedelta(days=91))
    ages = [*range(1500), *range(8 * 1440, 9 * 1440), 91 * 1440]
    LoadSample.objects.bulk_create(
        LoadSample(node=node, at=now - timedelta(minutes=age), ops=7, cpu=None if age % 2 else 0.5) for age in ages
    )
    for _ in range(2):
        retention.request_tidying()
        work()
        assert 1440 <= node.samples.filter(seconds=60).count() <= 1456
        assert 3 <= node.samples.filter(seconds=900).count() <= 5
        assert 12 <= node.samples.filter(seconds=7200).count() <= 13
    assert set(node.samples.values_list("ops", "data")) == {(7, None)}
    assert set(node.samples.filter(seconds=7200).values_list("cpu", flat=True)) <= {0.5, None}
    assert node.samples.first().at > now - timedelta(days=10)
    assert list(instance.watched_nodes.all()) == [node]


def test_an_outage_is_a_hole_in_the_chart():
    now = timezone.now()
    polled = [LoadSample(at=now + timedelta(minutes=minute), ops=5) for minute in (0, 1, 30)]
    (line,) = charts.per_node({"<b>:1": polled}, "ops")["data"]
    assert (line["y"], line["name"]) == ([5, 5, None, None, 5], "&lt;b&gt;:1")
