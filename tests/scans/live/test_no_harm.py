import time

import pytest

from keywatch.servers import pacing
from keywatch.servers.measure import MOST_SAMPLES
from lab.keyspaces import collection, load, small_keys
from lab.planted import PLANTED
from lab.servers import Server
from lab.strain import saturated
from scans.live import shard
from scans.live.deployment import scan
from scans.live.options import Options
from tests.scans.live.scanning import fill, found, scan_fast


@pytest.mark.parametrize("policy", ["allkeys-lfu", "allkeys-lru"])
def test_access_data_is_unchanged_or_the_report_says_which_keys_were_touched(start, flavour, policy):
    server = fill(
        start(Server(f"maxmemory-policy {policy}", "lfu-log-factor 0", "lfu-decay-time 0", flavour=flavour)), 300
    )
    names = server.client.keys()
    if policy == "allkeys-lru":
        time.sleep(2.1)

    def marks():
        if policy == "allkeys-lfu":
            return {name: server.client.object("freq", name) for name in names}
        return {name: server.client.object("idletime", name) >= 2 for name in names}

    before = marks()
    report = scan_fast(server.target)
    touched = {name for name, mark in marks().items() if mark != before[name]}
    if flavour == "redis-6":
        assert touched <= {*PLANTED, b"edge:string", b"edge:hash"}
        assert "counts as a use of the few keys large enough to measure" in report.notes[0]
    else:
        assert (touched, report.notes) == (set(), [])


def test_a_scan_writes_nothing_and_bounds_every_command(start):
    server = start(Server("slowlog-log-slower-than 0", "slowlog-max-len 100000"))
    load(server, [*collection("hash", "huge", 50_000), *collection("set", "middling", 3000), *small_keys(500)])
    changes = server.client.info()["rdb_changes_since_last_save"]
    server.client.slowlog_reset()
    scan(server.target, Options())
    commands = [entry["command"].split() for entry in server.client.slowlog_get(100_000)]
    samples = {(command[2], int(command[4])) for command in commands if command[0] == b"MEMORY" and command[3:]}
    assert {count for name, count in samples if name == b"huge"} == {1024}
    assert {count for _, count in samples} == {1024, MOST_SAMPLES}
    assert server.client.info()["rdb_changes_since_last_save"] == changes


def test_a_server_in_trouble_pauses_a_scan_but_not_an_urgent_one(start, monkeypatch):
    server = fill(start(Server()), 20_000)
    server.client.config_set("maxmemory", int(server.client.info()["used_memory"] / 0.95))
    monkeypatch.setattr(shard, "LONGEST_PAUSE_SECONDS", 0.3)
    # Other tests share the cores, so the server may get only part of one.
    monkeypatch.setattr(pacing, "BUSY_CPU", 0.05)
    statuses = []
    with saturated(server):
        ordinary = scan(server.target, Options())
        urgent = scan(server.target, Options(urgent=True), lambda progress: statuses.append(progress.status))
    assert f"{server.address} is at 9" in ordinary.gaps[0]
    assert "% CPU. An urgent scan would go on." in ordinary.gaps[0]
    assert urgent.complete
    assert found(urgent) == PLANTED
    assert any(status.startswith("Slowed:") and status.endswith("but this is urgent.") for status in statuses)
    assert server.client.info()["evicted_keys"] == 0
