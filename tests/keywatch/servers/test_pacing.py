import time

import pytest

from keywatch.servers import pacing
from keywatch.servers.connection import Connection
from keywatch.servers.pacing import FULL, GENTLE, MINIMUM_SHARE, BatchSize, Governor, Verdict, Work, judge
from keywatch.servers.target import Address
from keywatch.servers.vitals import Vitals
from lab.keyspaces import load, small_keys
from lab.processes import wait_for
from lab.proxy import Proxy
from lab.servers import Replicated, Server


def verdict(pace, work, **vitals):
    return min(judge(Vitals(Address("n", 1), **vitals), pace, work), default=Verdict(pace.share))


@pytest.mark.parametrize(
    ("pace", "work", "vitals", "sentence"),
    [
        (GENTLE, Work.READ, {"cpu": 0.5}, ""),
        (GENTLE, Work.READ, {"cpu": 1}, "Slowed: n:1 is at 100% CPU."),
        (FULL, Work.READ, {"cpu": 1, "memory": 0.99, "forking": True}, ""),
        (FULL, Work.READ, {"loading": True}, "Paused: n:1 is loading its data."),
        (FULL, Work.FREE, {"lag": 14, "lagging_replica": "r"}, "Paused: replica r is 14 s behind (limit 5 s)."),
        (GENTLE, Work.READ, {"memory": 1, "evicts": True}, "Slowed: n:1 is at 100% of maxmemory."),
        (GENTLE, Work.FREE, {"memory": 1}, ""),
        (FULL, Work.GROW, {"memory": 0.95}, "Paused: n:1 is at 95% of maxmemory."),
        (GENTLE, Work.READ, {"extra_round_trip": 0.05}, "Slowed: n:1 answers 50 ms slower than usual."),
        (GENTLE, Work.READ, {"extra_round_trip": 2}, "Paused: n:1 answers 2 s slower than usual."),
    ],
)
def test_each_strain_has_its_sentence(pace, work, vitals, sentence):
    assert verdict(pace, work, **vitals).sentence == sentence


def test_the_share_falls_by_degrees_as_others_take_the_cpu():
    shares = [verdict(GENTLE, Work.READ, cpu=cpu).share for cpu in (0.5, 0.6, 0.7, 0.8)]
    assert shares == pytest.approx([GENTLE.share, 0.075, 0.025, MINIMUM_SHARE])


def test_a_fork_is_seen(start):
    server = start(Server("rdb-key-save-delay 100000"))
    load(server, small_keys(100))
    server.client.bgsave()
    governor = Governor(GENTLE, Work.GROW, [start(Connection(server.target))])
    assert governor.review().sentence == f"Paused: {server.address} is saving a snapshot or rewriting its log."
    server.client.flushall()


def test_a_replica_that_falls_behind_pauses_work_until_it_catches_up(start, monkeypatch):
    monkeypatch.setattr(pacing, "LAG_LIMIT_SECONDS", 1.5)
    group = start(Replicated())
    group.client.set("a", 1)
    group.client.wait(1, 5000)
    governor = Governor(GENTLE, Work.READ, [start(Connection(group.target))])
    group.replicas[0].freeze()
    group.client.set("a", 2)
    wait_for(lambda: governor.review().sentence.startswith(f"Paused: replica {group.replicas[0].address} is "))
    group.replicas[0].thaw()
    wait_for(lambda: not governor.review().paused)


def test_distance_is_not_trouble_but_a_rise_in_it_is(server, start):
    proxy = start(Proxy(server.port, round_trip=0.03))
    governor = Governor(GENTLE, Work.READ, [start(Connection(server.target, proxy.address))])
    assert governor.review().sentence == ""
    proxy._delay = 0.1
    wait_for(lambda: "slower than usual" in governor.review().sentence)


def test_urgent_work_goes_on_through_a_pause():
    governor = Governor(GENTLE, Work.READ, [], urgent=True, hold=lambda: "quiet hours")
    assert governor.review() == Verdict(MINIMUM_SHARE, "quiet hours, but this is urgent")


def test_rest_keeps_work_within_its_share():
    started = time.monotonic()
    governor = Governor(GENTLE, Work.READ, [])
    governor.spend(0.02)
    assert governor.rest_seconds() + time.monotonic() - started >= 0.02 / GENTLE.share - 0.01


def test_batches_grow_by_steps_and_shrink_at_once():
    batch = BatchSize(0.001, first=10)
    for _ in range(30):
        before = batch.size
        batch.record(batch.size, batch.size * 1e-6)
        assert batch.size <= 2 * before
    assert batch.size == pytest.approx(1000, abs=2)
    batch.record(batch.size, 0.1)
    assert batch.size <= 10
